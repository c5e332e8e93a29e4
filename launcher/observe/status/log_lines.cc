#include "launcher/observe/status/log_lines.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "launcher/observe/status/json.h"

namespace muster::remote_control {
namespace {

constexpr size_t kMaxHeldBytes = 64 << 10;

}  // namespace

void LogLines::Add(const proto::LogPiece& piece, const std::string& host,
                   absl::Time now) {
  const LogSource source = SourceOf(piece);
  Stream& stream = streams_[source];
  stream.host = host;
  if (piece.offset() > stream.size) {
    EmitHeld(source, stream);
    if (open_line_ == source) {
      text_ += '\n';
      open_line_.reset();
    }
    stream.skipped += piece.offset() - stream.size;
    gaps_.bytes += piece.offset() - stream.size;
    gaps_.ranks.insert(piece.rank());
    stream.size = piece.offset();
  }
  std::string_view text = piece.text();
  text.remove_prefix(std::min(text.size(), stream.size - piece.offset()));
  stream.size += text.size();

  while (!text.empty()) {
    const size_t length = std::min(text.find('\n'), text.size() - 1) + 1;
    if (stream.held.empty()) stream.held_since = now;
    stream.held += text.substr(0, length);
    text.remove_prefix(length);
    if (stream.held.ends_with('\n') || stream.held.size() > kMaxHeldBytes) {
      EmitHeld(source, stream);
    }
  }
  if (!stream.held.empty()) holding_.insert(source);
}

void LogLines::AddLast(size_t lines, proto::LogPiece piece,
                       const std::string& host, absl::Time now) {
  const std::string& text = piece.text();
  size_t start = text.size();
  for (; lines > 0 && start > 0; --lines) {
    start = start < 2 ? 0 : text.rfind('\n', start - 2) + 1;
  }
  const bool lacks_some = start == 0 && piece.skipped() > 0;
  piece.set_offset(piece.offset() + start);
  piece.mutable_text()->erase(0, start);
  if (!lacks_some) streams_[SourceOf(piece)].size = piece.offset();
  Add(piece, host, now);
}

void LogLines::Release(absl::Time time) {
  for (const LogSource& source : std::exchange(holding_, {})) {
    Stream& stream = streams_[source];
    if (stream.held_since < time) EmitHeld(source, stream);
    if (!stream.held.empty()) holding_.insert(source);
  }
}

void LogLines::Finish() {
  Release(absl::InfiniteFuture());
  if (open_line_ && form_ == Form::kLabelled) text_ += '\n';
  open_line_.reset();
}

void LogLines::EmitHeld(const LogSource& source, Stream& stream) {
  if (stream.held.empty()) return;
  if (form_ == Form::kJson) {
    text_ += LogJson(source, stream.host, stream.skipped, stream.held);
  } else {
    if (open_line_ && open_line_ != source) text_ += '\n';
    if (open_line_ != source && form_ == Form::kLabelled) {
      text_ += screen_.Paint(
          absl::StrCat("[", stream.host, ":", source.rank, "]"), Colour::kCyan);
      text_ += ' ';
    }
    text_ += stream.held;
    open_line_ = source;
    if (stream.held.ends_with('\n')) open_line_.reset();
  }
  stream.held.clear();
  stream.skipped = 0;
}

}  // namespace muster::remote_control
