#include "launcher/core/agent/tail.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "launcher/base/wording.h"

namespace muster {
namespace {

constexpr size_t kKeptBytes = 8 << 10;
constexpr size_t kTracebackBytes = 16 << 10;
constexpr size_t kMaxLineBytes = 500;
constexpr size_t kLastLines = 10;
constexpr size_t kTracebackLines = 30;
constexpr ptrdiff_t kMessageLines = 5;

constexpr std::string_view kTracebackStarts[] = {
    "Traceback (most recent call last):", "terminate called "};

// From Gloo, NCCL and PyTorch's store.
constexpr const char* kPeerComplaints[] = {"connection closed by peer",
                                           "connection was likely closed",
                                           "ncclremoteerror",
                                           "remote process exited",
                                           "connectfullmesh failed",
                                           "ms for recv operation to complete",
                                           "ms for send operation to complete",
                                           "collective operation timeout"};
// These may be about any connection, unless one of those libraries is named.
constexpr const char* kSocketErrors[] = {
    "broken pipe", "connection reset by peer", "connection timed out",
    "no route to host"};
constexpr const char* kLibraries[] = {"c10d", "torch.distributed", "gloo",
                                      "nccl"};

size_t LastTracebackStart(std::string_view text) {
  const char* last = nullptr;
  for (const std::string_view start : kTracebackStarts) {
    for (const char* from = last != nullptr ? last : text.data();
         (from = static_cast<const char*>(
              memmem(from, text.data() + text.size() - from, start.data(),
                     start.size()))) != nullptr;
         ++from) {
      last = from;
    }
  }
  return last == nullptr ? std::string_view::npos : last - text.data();
}

// As a terminal would show them, and without PyTorch's "[rank3]: ".
std::vector<std::string> CleanLines(std::string_view text) {
  std::vector<std::string> lines;
  for (absl::string_view line :
       absl::StrSplit(absl::string_view(text.data(), text.size()), '\n')) {
    line = absl::StripTrailingAsciiWhitespace(line);
    line.remove_prefix(line.rfind('\r') + 1);
    const size_t tag_end = line.find("]:");
    if (absl::StartsWith(line, "[rank") && tag_end < 16) {
      line = absl::ClippedSubstr(line, tag_end + 3);
    }
    if (line.empty()) continue;
    lines.push_back(
        Printable({line.data(), std::min(line.size(), kMaxLineBytes)}));
    if (line.size() > kMaxLineBytes) lines.back() += "...";
  }
  return lines;
}

std::string Shorten(std::vector<std::string> lines) {
  if (lines.size() > kTracebackLines) {
    lines.erase(lines.begin() + 2, lines.end() - (kTracebackLines - 2));
    lines[1] = "  ...";
  }
  return absl::StrJoin(lines, "\n");
}

}  // namespace

void Tail::Append(std::string_view bytes, absl::Time now) {
  last_output_ = now;
  // A traceback's first line may span two reads, but must not be counted twice.
  const size_t overlap = kTracebackStarts[0].size() - 1;
  std::string seam =
      text_.substr(text_.size() - std::min(text_.size(), overlap));
  const size_t seen = seam.size();
  const size_t seen_start = LastTracebackStart(seam);
  seam.append(bytes.substr(0, overlap));
  if (const size_t start = LastTracebackStart(bytes);
      start != std::string_view::npos) {
    raised_at_ = now;
    traceback_ = bytes.substr(start);
  } else if (const size_t split = LastTracebackStart(seam);
             split != seen_start) {
    raised_at_ = now;
    traceback_.assign(seam, split, seen - split).append(bytes);
  } else if (!traceback_.empty()) {
    traceback_.append(bytes);
  }
  // The innermost frames and the message are at the end.
  if (traceback_.size() > 2 * kTracebackBytes) {
    const size_t cut = traceback_.find('\n', kTracebackBytes / 2);
    const size_t resume = traceback_.size() - kTracebackBytes / 2;
    const size_t begin = std::min(cut, kTracebackBytes);
    traceback_.replace(begin, resume - begin, "\n ");
  }
  text_.append(bytes.substr(bytes.size() - std::min(bytes.size(), kKeptBytes)));
  text_.erase(0, text_.size() - std::min(text_.size(), kKeptBytes));
}

std::string Tail::Traceback() const {
  std::vector<std::string> lines = CleanLines(traceback_);
  if (lines.empty()) return "";
  // The frames are indented, and the exception's message is not.
  const auto message =
      std::find_if(lines.begin() + 1, lines.end(),
                   [](const std::string& line) { return line[0] != ' '; });
  // The worker may have survived the exception, and printed later why it ended.
  if (lines.end() - message > 2 * kMessageLines) {
    *lines.erase(message + kMessageLines - 1, lines.end() - kMessageLines - 1) =
        "...";
  }
  return Shorten(std::move(lines));
}

std::string Tail::LastLines() const {
  const std::vector<std::string> lines = CleanLines(text_);
  const auto count = static_cast<ptrdiff_t>(std::min(lines.size(), kLastLines));
  return absl::StrJoin(lines.end() - count, lines.end(), "\n");
}

std::string ShortenTraceback(std::string_view traceback) {
  return Shorten(CleanLines(traceback));
}

bool BlamesPeer(std::string_view last_words) {
  const std::string text = absl::AsciiStrToLower(std::string(last_words));
  const auto found = [&](const char* words) {
    return absl::StrContains(text, words);
  };
  return std::ranges::any_of(kPeerComplaints, found) ||
         (std::ranges::any_of(kSocketErrors, found) &&
          std::ranges::any_of(kLibraries, found));
}

}  // namespace muster
