#include "common/links/transfer.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <fstream>
#include <limits>
#include <string>
#include <vector>

#ifndef TCP_NOTSENT_LOWAT
#define TCP_NOTSENT_LOWAT 25  // glibc 2.17's headers lack it
#endif

namespace muster::links {
namespace {

constexpr size_t kChunkBytes = 128 << 10;

struct Progress {
  double resent = 0;
  int64_t cpu_wait_ns = 0;
};

// The kernel's struct tcp_info, which old C libraries declare only in part. An
// old kernel leaves the fields that it lacks at zero.
struct TcpInfo {
  uint32_t unused1[25];
  uint32_t total_retrans;
  uint32_t unused2[11];
  uint32_t min_rtt;
  uint32_t data_segs_in;
  uint32_t data_segs_out;
  uint32_t unused3[14];
  uint32_t dsack_dups;
};
static_assert(offsetof(TcpInfo, total_retrans) ==
              offsetof(tcp_info, tcpi_total_retrans));

TcpInfo ReadTcpInfo(int fd) {
  TcpInfo info = {};
  socklen_t size = sizeof info;
  getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size);
  return info;
}

double ShareResent(int fd) {
  const TcpInfo info = ReadTcpInfo(fd);
  // A busy machine delays and reorders, and then gets segments twice. The
  // receiver reports those, and they are no loss.
  if (info.data_segs_out == 0 || info.total_retrans <= info.dsack_dups) {
    return 0;
  }
  return static_cast<double>(info.total_retrans - info.dsack_dups) /
         info.data_segs_out;
}

// How long this thread has been ready to run without a CPU, in all.
int64_t CpuWaitNanoseconds() {
  int64_t ran = 0;
  int64_t waited = 0;
  std::ifstream("/proc/thread-self/schedstat") >> ran >> waited;
  return waited;
}

// Repeats `call(done)`, a send or a recv, until `size` bytes have moved.
template <typename Call>
size_t Move(const Channel& channel, int16_t event, size_t size, Call call) {
  size_t done = 0;
  while (done < size && Now() < channel.deadline) {
    pollfd fds[] = {{channel.fd, event, 0}, {channel.stop_fd, POLLIN, 0}};
    poll(fds, 2, MillisecondsUntil(channel.deadline));
    if (fds[1].revents != 0) break;
    const ssize_t moved = call(done);
    if (moved == 0 || (moved < 0 && errno != EAGAIN && errno != EINTR)) break;
    if (moved > 0) done += moved;
  }
  return done;
}

}  // namespace

uint64_t MachineId() {
  std::string boot_id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id;
  uint64_t id = 0;
  for (const char c : boot_id) id = id * 131 + c;
  return id;
}

absl::Duration Now() {
  return absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

int MillisecondsUntil(absl::Duration deadline) {
  return static_cast<int>(
      std::clamp<int64_t>(absl::ToInt64Milliseconds(absl::Ceil(
                              deadline - Now(), absl::Milliseconds(1))),
                          0, std::numeric_limits<int>::max()));
}

size_t Channel::Write(const void* data, size_t size) const {
  return Move(*this, POLLOUT, size, [&](size_t done) {
    return send(fd, static_cast<const char*>(data) + done, size - done,
                MSG_NOSIGNAL);
  });
}

size_t Channel::Read(void* data, size_t size) const {
  return Move(*this, POLLIN, size, [&](size_t done) {
    return recv(fd, static_cast<char*>(data) + done, size - done, 0);
  });
}

Transfer SendData(const Channel& channel, size_t bytes) {
  // A short queue keeps each chunk's Progress fresh.
  const int queue = 2 * kChunkBytes;
  setsockopt(channel.fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &queue, sizeof queue);
  std::vector<char> chunk(kChunkBytes);
  const int64_t earlier_wait = CpuWaitNanoseconds();
  const absl::Duration start = Now();
  Progress own;
  absl::Duration updated = start;
  const auto update = [&] {
    own = {ShareResent(channel.fd), CpuWaitNanoseconds() - earlier_wait};
    updated = Now();
  };
  size_t written = 0;
  while (written < bytes) {
    if (Now() - updated > absl::Milliseconds(5)) update();
    // A lossy link may stall for good within those 5 ms, and the receiver then
    // knows only what the last chunk said.
    own.resent = ShareResent(channel.fd);
    std::memcpy(chunk.data(), &own, sizeof own);
    const size_t size = std::min(kChunkBytes, bytes - written);
    const size_t moved = channel.Write(chunk.data(), size);
    written += moved;
    if (moved < size) break;
  }
  Progress peer;
  const bool is_complete =
      written == bytes && channel.Read(&peer, sizeof peer) == sizeof peer;
  const absl::Duration time = Now() - start;
  update();
  if (is_complete) {
    channel.Write(&own, sizeof own);
  } else {
    peer = {};
    int unacknowledged = 0;
    ioctl(channel.fd, SIOCOUTQ, &unacknowledged);
    written -= std::min<size_t>(unacknowledged, written);
  }
  return {
      written, time,
      absl::Nanoseconds(own.cpu_wait_ns) + absl::Nanoseconds(peer.cpu_wait_ns),
      own.resent};
}

Transfer ReceiveData(const Channel& channel, size_t bytes) {
  std::vector<char> chunk(kChunkBytes);
  const int64_t earlier_wait = CpuWaitNanoseconds();
  const absl::Duration start = Now();
  Progress peer;
  size_t received = 0;
  while (received < bytes) {
    const size_t size = std::min(kChunkBytes, bytes - received);
    const size_t moved = channel.Read(chunk.data(), size);
    if (moved >= sizeof peer) std::memcpy(&peer, chunk.data(), sizeof peer);
    received += moved;
    if (moved < size) break;
  }
  const absl::Duration time = Now() - start;
  const Progress own = {0, CpuWaitNanoseconds() - earlier_wait};
  if (Progress last; received == bytes &&
                     channel.Write(&own, sizeof own) == sizeof own &&
                     channel.Read(&last, sizeof last) == sizeof last) {
    peer = last;
  }
  return {
      received, time,
      absl::Nanoseconds(own.cpu_wait_ns) + absl::Nanoseconds(peer.cpu_wait_ns),
      peer.resent};
}

std::optional<absl::Duration> ShortestRoundTrip(int fd) {
  const uint32_t microseconds = ReadTcpInfo(fd).min_rtt;
  if (microseconds == 0 || microseconds == ~0U) return std::nullopt;
  return absl::Microseconds(microseconds);
}

}  // namespace muster::links
