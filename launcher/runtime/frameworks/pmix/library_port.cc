#include "launcher/runtime/frameworks/pmix/library_port.h"

#include <linux/filter.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <string>
#include <utility>

#include "launcher/base/files.h"
#include "launcher/runtime/net/sockets.h"

namespace muster {
namespace {

constexpr int kFewDescriptors = 256;  // the helper has about twenty

sockaddr* Raw(sockaddr_in& address) {
  return reinterpret_cast<sockaddr*>(&address);
}

// -1 if this process has none.
int FindListener(sockaddr_in& address) {
  for (int fd = 0; fd < kFewDescriptors; ++fd) {
    int listens = 0;
    socklen_t size = sizeof listens;
    socklen_t length = sizeof address;
    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) == 0 &&
        listens != 0 && getsockname(fd, Raw(address), &length) == 0 &&
        address.sin_family == AF_INET) {
      return fd;
    }
  }
  return -1;
}

// The kernel then drops all other packets. A filter sees the TCP header first.
bool AdmitOnly(int listener, in_addr address,
               const std::vector<uint16_t>& ports) {
  constexpr uint32_t kSourceAddress = SKF_NET_OFF + 12;
  constexpr sock_filter kDrop = {BPF_RET | BPF_K, 0, 0, 0};
  constexpr sock_filter kKeep = {BPF_RET | BPF_K, 0, 0, UINT32_MAX};
  std::vector<sock_filter> code = {
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, kSourceAddress},
      {BPF_JMP | BPF_JEQ | BPF_K, 1, 0, ntohl(address.s_addr)},
      kDrop,
      {BPF_LD | BPF_H | BPF_ABS, 0, 0, 0}};
  for (const uint16_t port : ports) {
    code.push_back({BPF_JMP | BPF_JEQ | BPF_K, 0, 1, port});
    code.push_back(kKeep);
  }
  code.push_back(kDrop);
  const sock_fprog filter{static_cast<uint16_t>(code.size()), code.data()};
  return setsockopt(listener, SOL_SOCKET, SO_ATTACH_FILTER, &filter,
                    sizeof filter) == 0;
}

absl::Status Failure(const std::string& what) {
  return absl::UnavailableError(what + " libpmix's port: " + ErrorText(errno));
}

}  // namespace

absl::StatusOr<LibraryPort> LibraryPort::Restrict(size_t clients) {
  LibraryPort port;
  const int listener = FindListener(port.address_);
  if (listener < 0) return absl::NotFoundError("libpmix has no IPv4 port");
  std::vector<uint16_t> sources;
  while (sources.size() < clients) {
    const UniqueFd& fd = port.sockets_.emplace_back(
        socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_in source = port.address_;
    source.sin_port = 0;
    if (!fd.valid() || bind(fd.get(), Raw(source), sizeof source) != 0) {
      return Failure("no socket for");
    }
    sources.push_back(OwnEnd(fd.get()).Port());
  }
  if (!AdmitOnly(listener, port.address_.sin_addr, sources)) {
    return Failure("cannot protect");
  }
  return port;
}

absl::StatusOr<UniqueFd> LibraryPort::Connect() {
  if (sockets_.empty()) return absl::InternalError("more clients than ranks");
  UniqueFd socket = std::move(sockets_.back());
  sockets_.pop_back();
  if (connect(socket.get(), Raw(address_), sizeof address_) != 0) {
    return Failure("cannot reach");
  }
  SendWithoutDelay(socket.get());
  return socket;
}

}  // namespace muster
