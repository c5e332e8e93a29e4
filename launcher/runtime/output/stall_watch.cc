#include "launcher/runtime/output/stall_watch.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

namespace muster {
namespace {

constexpr absl::Duration kStallTime = absl::Seconds(5);

// The bytes that wait in a pipe. A pipe accepts more only once a whole page has
// been read, but this number falls with every byte, and so shows a slow reader.
int UnreadBytes(int fd) {
  struct stat status{};
  int bytes = 0;
  if (fstat(fd, &status) != 0 || S_ISREG(status.st_mode)) return 0;
  ioctl(fd, S_ISFIFO(status.st_mode) ? FIONREAD : TIOCOUTQ, &bytes);
  return bytes;
}

bool HasRoom(int fd) {
  pollfd writable{.fd = fd, .events = POLLOUT};
  return poll(&writable, 1, 0) == 1;
}

bool Enlarge(int pipe) {
  const int size = fcntl(pipe, F_GETPIPE_SZ);
  return size > 0 && fcntl(pipe, F_SETPIPE_SZ, size + 1) > size;
}

}  // namespace

bool StallWatch::Stalled(int fd, uint64_t written) {
  const int unread = UnreadBytes(fd);
  const bool moved = written != written_ || unread != unread_;
  written_ = written;
  unread_ = unread;
  idle_checks_ = moved ? 0 : idle_checks_ + 1;
  return idle_checks_ * kInterval >= kStallTime;
}

void WriteLastWords(int fd, std::string_view text) {
  while (!text.empty() && (HasRoom(fd) || (Enlarge(fd) && HasRoom(fd)))) {
    const ssize_t size =
        write(fd, text.data(), std::min<size_t>(text.size(), PIPE_BUF));
    if (size <= 0) return;
    text.remove_prefix(size);
  }
}

}  // namespace muster
