#include "launcher/runtime/output/relay.h"

#include <fcntl.h>
#include <pty.h>
#include <sys/ioctl.h>
#include <termios.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "launcher/base/files.h"

namespace muster {
namespace {

constexpr size_t kReadBytes = 64 << 10;
constexpr size_t kLongestWholeLine = 1 << 20;
constexpr size_t kLargestPipe = 1 << 20;
// How long a line may wait for its newline. A prompt's echo must feel direct.
constexpr absl::Duration kPrefixedWait = absl::Milliseconds(50);
constexpr absl::Duration kPlainWait = absl::Milliseconds(15);

bool OpenTerminal(int like, std::array<int, 2>& ends) {
  termios mode{};
  if (tcgetattr(like, &mode) != 0) return false;
  // The real terminal does the output processing.
  mode.c_oflag &= ~OPOST;
  if (openpty(ends.data(), &ends[1], nullptr, &mode, nullptr) != 0)
    return false;
  for (const int fd : ends) fcntl(fd, F_SETFD, FD_CLOEXEC);
  return true;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Relay>> Relay::Open(Loop& loop, Route route,
                                                   Writer& files) {
  std::array<int, 2> ends{};
  const bool terminal = route.plain() && route.console->is_terminal() &&
                        OpenTerminal(route.console->fd(), ends);
  if (!terminal && pipe2(ends.data(), O_CLOEXEC) != 0) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot open a pipe: ", ErrorText(errno), "."));
  }
  return std::make_unique<Relay>(loop, std::move(route), files,
                                 UniqueFd(ends[0]), UniqueFd(ends[1]));
}

Relay::Relay(Loop& loop, Route route, Writer& files, UniqueFd our_end,
             UniqueFd workers_end)
    : route_(std::move(route)),
      files_(files),
      our_end_(std::move(our_end)),
      workers_end_(std::move(workers_end)),
      line_timer_(loop, [this] {
        // If the loop was late, the newline may already be in the pipe.
        ReadOnce();
        if (!line_timer_.active()) Emit(std::exchange(open_line_, {}));
        Regulate();
      }) {
  watch_.emplace(loop, our_end_.get(), [this](FdWatch::Events) {
    ReadOnce();
    Regulate();
  });
  if (route_.file) files_.Write(route_.file, "");
  CopyWindowSize();
}

void Relay::Drain() {
  // A child of the worker may be writing without end.
  for (size_t total = 0; total < kLargestPipe;) {
    const size_t size = ReadOnce();
    if (size == 0) break;
    total += size;
  }
}

void Relay::Finish() {
  Drain();
  Emit(std::exchange(open_line_, {}));
  for (const auto& file : {route_.file, route_.filtered_file}) {
    if (file) files_.Close(file);
  }
}

void Relay::CopyWindowSize() const {
  winsize size{};
  if (route_.plain() && route_.console->is_terminal() &&
      ioctl(route_.console->fd(), TIOCGWINSZ, &size) == 0) {
    ioctl(our_end_.get(), TIOCSWINSZ, &size);
  }
}

size_t Relay::ReadOnce() {
  if (!watch_) return 0;
  std::array<char, kReadBytes> buffer;
  const ssize_t size = read(our_end_.get(), buffer.data(), buffer.size());
  if (size > 0) {
    Pass({buffer.data(), static_cast<size_t>(size)});
    return size;
  }
  if (size == 0 || errno != EAGAIN) {
    watch_.reset();
    Emit(std::exchange(open_line_, {}));
  }
  return 0;
}

void Relay::Pass(std::string_view bytes) {
  const absl::Time now = MonotonicNow();
  tail_.Append(bytes, now);
  if (route_.backlog) route_.backlog->Append(bytes, now);
  if (route_.file) files_.Write(route_.file, bytes);
  if (route_.console == nullptr) return;

  const size_t whole = bytes.rfind('\n') + 1;
  // A long line that arrives in large pieces counts as progress, so that the
  // timer does not cut it.
  const bool progress = whole > 0 || open_line_.empty() || bytes.size() >= 4096;
  if (whole > 0) {
    const size_t rest = open_line_.empty() ? 0 : bytes.find('\n') + 1;
    Emit(std::exchange(open_line_, {}).append(bytes.substr(0, rest)));
    Emit(bytes.substr(rest, whole - rest));
  }
  open_line_.append(bytes.substr(whole));
  if (open_line_.size() >= kLongestWholeLine) {
    Emit(open_line_);
    open_line_.clear();
  }
  if (open_line_.empty()) {
    line_timer_.Cancel();
  } else if (progress) {
    line_timer_.Start(route_.prefix.empty() ? kPlainWait : kPrefixedWait);
  }
}

void Relay::Emit(std::string_view bytes) {
  if (bytes.empty()) return;
  if (route_.filtered_file) {
    for (const absl::string_view line :
         absl::StrSplit(absl::string_view(bytes.data(), bytes.size()), '\n')) {
      if (std::ranges::any_of(route_.filters, [&](const std::string& filter) {
            return absl::StrContains(line, filter);
          })) {
        files_.Write(route_.filtered_file,
                     absl::StrCat(route_.prefix, line, "\n"));
      }
    }
  }
  route_.console->Write(this, route_.prefix, bytes);
}

void Relay::Regulate() {
  Writer* behind = nullptr;
  if (route_.file && files_.full()) behind = &files_;
  if (route_.console != nullptr && route_.console->writer().full()) {
    behind = &route_.console->writer();
  }
  const bool was_paused = std::exchange(paused_, watch_ && behind != nullptr);
  if (watch_) watch_->WaitFor({.read = !paused_});
  if (paused_) {
    line_timer_.Cancel();
    behind->OnProgress([this, alive = std::weak_ptr(alive_)] {
      if (!alive.expired()) Regulate();
    });
  } else if (was_paused && !open_line_.empty()) {
    line_timer_.Start(kPrefixedWait);
  }
}

}  // namespace muster
