#include "launcher/runtime/steering/log_reader.h"

#include <fcntl.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "common/unique_fd.h"
#include "launcher/base/event/background.h"

namespace muster {
namespace {

using Logs = proto::SteeringReply::Logs;

constexpr uint64_t kEndless = std::numeric_limits<uint64_t>::max();
constexpr uint32_t kSmallestWindow = 1 << 10;
constexpr uint32_t kLargestWindow = 4 << 20;
// A log file may be behind its stream, or have failed for good.
constexpr absl::Duration kRetryInterval = absl::Milliseconds(100);
constexpr int kMaxEmptyReads = 20;

std::string ReadPart(const std::string& path, uint64_t from, size_t size) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::string text(size, '\0');
  text.resize(std::max<ssize_t>(
      pread(file.get(), text.data(), size, static_cast<off_t>(from)), 0));
  return text;
}

}  // namespace

LogReader::LogReader(Loop& loop,
                     const proto::SteeringRequest::Inquiry::Logs& request,
                     RankSet ranks, Send send)
    : loop_(loop),
      follows_(request.follow()),
      window_(std::clamp(request.window(), kSmallestWindow, kLargestWindow)),
      ranks_(std::move(ranks)),
      send_(std::move(send)),
      retry_timer_(loop, [this] {
        reading_ = false;
        Pump();
      }) {
  if (request.has_last_bytes()) last_bytes_ = request.last_bytes();
}

void LogReader::Add(const WatchedGeneration& generation) {
  flushing_ = false;
  const uint64_t last_bytes =
      std::exchange(last_bytes_, std::nullopt).value_or(kEndless);
  for (Cursor& cursor : cursors_) cursor.end = cursor.backlog->size();
  for (const WatchedWorker& worker : generation.workers) {
    if (!ranks_.Contains(worker.rank)) continue;
    for (const auto& backlog : worker.output) {
      if (!backlog) continue;
      Cursor& cursor = cursors_.emplace_back();
      cursor.backlog = backlog;
      cursor.at = backlog->size() - std::min(backlog->size(), last_bytes);
      cursor.end = follows_ ? kEndless : backlog->size();
      cursor.name.set_generation(generation.number);
      cursor.name.set_rank(worker.rank);
      cursor.name.set_is_stderr(backlog == worker.output[1]);
    }
  }
  Pump();
}

void LogReader::Confirm(uint64_t bytes) {
  confirmed_ = std::clamp(bytes, confirmed_, sent_);
  Pump();
}

void LogReader::Flush() {
  flushing_ = follows_;
  Pump();
}

uint64_t LogReader::Room() const {
  const uint64_t window = flushing_ ? window_ + kLargestWindow : window_;
  return window - std::min(window, sent_ - confirmed_);
}

void LogReader::Pump() {
  if (reading_ || done_) return;
  Logs logs;
  for (auto next = cursors_.begin(); next != cursors_.end() && Room() > 0;) {
    const auto cursor = next++;
    const Backlog& backlog = *cursor->backlog;
    const uint64_t kept = std::min(backlog.first_kept(), cursor->end);
    if (cursor->at < kept && !backlog.file().empty() && !flushing_) {
      ReadFromFile(*cursor);
      break;
    }
    const uint64_t from = std::max(cursor->at, kept);
    const uint64_t size =
        std::min(std::min(cursor->end, backlog.size()) - from, Room());
    Take(*cursor, from - cursor->at, size > 0 ? backlog.Read(from, size) : "",
         logs);
    if (cursor->at == cursor->end) {
      cursors_.erase(cursor);
    } else if (cursor->end == kEndless && Room() == 0) {
      // One rank that prints without end must not hide the others.
      cursors_.splice(cursors_.end(), cursors_, cursor);
    }
  }
  done_ = !follows_ && cursors_.empty();
  logs.set_done(done_);
  if (done_ || !logs.pieces().empty()) send_(std::move(logs));
}

void LogReader::Take(Cursor& cursor, uint64_t skipped, std::string text,
                     Logs& logs) {
  if (skipped == 0 && text.empty()) return;
  proto::LogPiece& piece = *logs.add_pieces() = cursor.name;
  piece.set_offset(cursor.at + skipped);
  cursor.at += skipped + text.size();
  sent_ += text.size();
  piece.set_skipped(skipped);
  piece.set_text(std::move(text));
}

// No cursor is removed while `reading_` is set.
void LogReader::ReadFromFile(Cursor& cursor) {
  reading_ = true;
  const uint64_t size = std::min(
      std::min(cursor.end, cursor.backlog->size()) - cursor.at, Room());
  InBackground(
      loop_,
      [path = cursor.backlog->file(), from = cursor.at, size] {
        return ReadPart(path, from, size);
      },
      [this, &cursor, alive = std::weak_ptr(alive_)](std::string& text) {
        if (!alive.expired()) OnFileRead(cursor, std::move(text));
      });
}

void LogReader::OnFileRead(Cursor& cursor, std::string text) {
  if (text.empty() && ++empty_reads_ < kMaxEmptyReads) {
    return retry_timer_.Start(kRetryInterval);
  }
  const uint64_t lost =
      text.empty()
          ? std::min(cursor.backlog->first_kept(), cursor.end) - cursor.at
          : 0;
  Logs logs;
  Take(cursor, lost, std::move(text), logs);
  send_(std::move(logs));
  empty_reads_ = 0;
  reading_ = false;
  Pump();
}

}  // namespace muster
