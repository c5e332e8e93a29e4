#include "launcher/runtime/net/sockets.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstring>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"

namespace muster {
namespace {

sockaddr* Raw(SocketAddress& address) {
  return reinterpret_cast<sockaddr*>(&address.storage);
}

SocketAddress Copy(const sockaddr& raw) {
  SocketAddress address;
  address.length =
      raw.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  std::memcpy(&address.storage, &raw, address.length);
  return address;
}

void SetOption(int socket, int level, int option, int value) {
  setsockopt(socket, level, option, &value, sizeof value);
}

UniqueFd NewSocket(const SocketAddress& address) {
  return UniqueFd(socket(address.storage.ss_family,
                         SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

// Returns 0 or an errno value.
int ConnectOnce(int socket, SocketAddress address, absl::Duration timeout) {
  if (connect(socket, Raw(address), address.length) != 0) {
    if (errno != EINPROGRESS) return errno;
    pollfd done{.fd = socket, .events = POLLOUT};
    const int ms = static_cast<int>(absl::ToInt64Milliseconds(timeout));
    if (poll(&done, 1, ms) <= 0) return ETIMEDOUT;
    int error = 0;
    socklen_t size = sizeof error;
    getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size);
    if (error != 0) return error;
  }
  // Dialling a free local port again and again can connect a socket to itself.
  const SocketAddress own = OwnEnd(socket);
  if (own.Port() != address.Port() || own.Host() != address.Host()) return 0;
  const linger reset{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  return ECONNREFUSED;
}

// With the name of its interface.
std::vector<std::pair<SocketAddress, std::string>> InterfaceAddresses() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);
  std::vector<std::pair<SocketAddress, std::string>> found;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const sockaddr* raw = entry->ifa_addr;
    if (raw != nullptr &&
        (raw->sa_family == AF_INET || raw->sa_family == AF_INET6)) {
      found.emplace_back(Copy(*raw), entry->ifa_name);
    }
  }
  return found;
}

}  // namespace

std::string SocketAddress::Host() const {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(reinterpret_cast<const sockaddr*>(&storage), length, text.data(),
              text.size(), nullptr, 0, NI_NUMERICHOST);
  const std::string host = text.data();
  return host.find('.') == std::string::npos
             ? host
             : std::string(absl::StripPrefix(host, "::ffff:"));
}

uint32_t SocketAddress::Port() const {
  // The port is at the same place in both families.
  return ntohs(reinterpret_cast<const sockaddr_in*>(&storage)->sin_port);
}

bool SocketAddress::IsLoopback() const {
  const std::string host = Host();
  return host == "::1" || host.starts_with("127.");
}

absl::StatusOr<std::vector<SocketAddress>> Resolve(const std::string& host,
                                                   uint32_t port) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(host.c_str(), absl::StrCat(port).c_str(), &hints, &list);
  if (error != 0) {
    return absl::UnavailableError(
        absl::StrCat("the name does not resolve (", gai_strerror(error), ")"));
  }
  std::vector<SocketAddress> addresses;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    addresses.push_back(Copy(*entry->ai_addr));
  }
  freeaddrinfo(list);
  return addresses;
}

SocketAddress OwnEnd(int socket) {
  SocketAddress address;
  getsockname(socket, Raw(address), &address.length);
  return address;
}

SocketAddress OtherEnd(int socket) {
  SocketAddress address;
  getpeername(socket, Raw(address), &address.length);
  return address;
}

std::optional<std::string> InterfaceOf(const std::string& host) {
  for (const auto& [address, name] : InterfaceAddresses()) {
    if (address.Host() == host) return name;
  }
  return std::nullopt;
}

std::vector<std::string> RoutableAddresses() {
  std::vector<std::string> hosts;
  for (const auto& [address, name] : InterfaceAddresses()) {
    std::string host = address.Host();
    if (address.IsLoopback() || host.starts_with("fe80:")) continue;
    hosts.push_back(std::move(host));
  }
  return hosts;
}

bool IsLocal(const SocketAddress& address) {
  return address.IsLoopback() || address.Host() == "0.0.0.0" ||
         InterfaceOf(address.Host()).has_value();
}

absl::StatusOr<std::string> LocalAddressOf(const std::string& host) {
  if (host == "localhost") return "127.0.0.1";
  ASSIGN_OR_RETURN(const auto addresses, Resolve(host, 0));
  const auto local = std::ranges::find_if(addresses, IsLocal);
  if (local != addresses.end()) return local->Host();
  return absl::NotFoundError(host + " is not this machine");
}

absl::StatusOr<UniqueFd> Listen(const std::string& host, uint32_t port) {
  if (host.empty()) {
    absl::StatusOr<UniqueFd> both = Listen("::", port);
    if (both.ok() || absl::IsAlreadyExists(both.status())) return both;
    return Listen("0.0.0.0", port);
  }
  ASSIGN_OR_RETURN(std::vector<SocketAddress> addresses, Resolve(host, port));
  SocketAddress& address = addresses.front();
  UniqueFd socket = NewSocket(address);
  if (socket.valid()) {
    SetOption(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    SetOption(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bind(socket.get(), Raw(address), address.length) == 0 &&
        listen(socket.get(), INT_MAX) == 0) {
      return socket;
    }
  }
  const int error = errno;
  return absl::Status(
      error == EADDRINUSE ? absl::StatusCode::kAlreadyExists
                          : absl::StatusCode::kUnavailable,
      absl::StrCat("cannot listen on port ", port, ": ", ErrorText(error)));
}

absl::StatusOr<UniqueFd> Connect(const std::vector<SocketAddress>& addresses,
                                 absl::Duration timeout) {
  int worst = 0;
  for (const SocketAddress& address : addresses) {
    UniqueFd socket = NewSocket(address);
    const int error =
        socket.valid() ? ConnectOnce(socket.get(), address, timeout) : errno;
    if (error == 0) {
      SendWithoutDelay(socket.get());
      return socket;
    }
    if (worst != ETIMEDOUT && (worst != ECONNREFUSED || error == ETIMEDOUT)) {
      worst = error;
    }
  }
  return absl::Status(worst == ECONNREFUSED ? absl::StatusCode::kNotFound
                                            : absl::StatusCode::kUnavailable,
                      ErrorText(worst));
}

void SendWithoutDelay(int socket) {
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
}

void CloseWhenDead(int socket, absl::Duration silence) {
  SetOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPIDLE,
            static_cast<int>(absl::ToInt64Seconds(silence)));
  SetOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, 5);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPCNT, 6);
}

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace muster
