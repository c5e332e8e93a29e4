#include "tests/double/network.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "tests/double/engine.h"
#include "tests/double/interfaces.h"
#include "tests/double/settings.h"

namespace muster::doubles {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

socklen_t Length(const sockaddr& address) {
  return address.sa_family == AF_INET ? sizeof(sockaddr_in)
                                      : sizeof(sockaddr_in6);
}

std::optional<Address> UsableAddress(const ifaddrs& interface) {
  if (interface.ifa_addr == nullptr) return std::nullopt;
  if ((interface.ifa_flags & IFF_RUNNING) == 0) return std::nullopt;
  const int family = interface.ifa_addr->sa_family;
  const auto wanted = Variable("NCCL_SOCKET_FAMILY");
  if (!(family == AF_INET && wanted != "AF_INET6") &&
      !(family == AF_INET6 && wanted != "AF_INET")) {
    return std::nullopt;
  }
  Address address = {};
  std::memcpy(&address, interface.ifa_addr, Length(*interface.ifa_addr));
  if (family == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&address.v6.sin6_addr)) {
    return std::nullopt;
  }
  return address;
}

std::optional<Address> FindLocalAddress() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return std::nullopt;
  std::vector<std::string> names;
  std::vector<Address> addresses;
  for (const ifaddrs* item = list; item != nullptr; item = item->ifa_next) {
    if (const auto address = UsableAddress(*item)) {
      names.emplace_back(item->ifa_name);
      addresses.push_back(*address);
    }
  }
  freeifaddrs(list);
  const auto chosen =
      ChooseInterface(names, Variable("NCCL_SOCKET_IFNAME").value_or(""));
  if (!chosen) return std::nullopt;
  return addresses[*chosen];
}

}  // namespace

const std::optional<Address>& LocalAddress() {
  static const std::optional<Address> address = FindLocalAddress();
  return address;
}

Link::Link(UniqueFd socket) : socket_(std::move(socket)) {
  const int on = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

std::unique_ptr<Link> Link::Connect(const Address& address) {
  UniqueFd fd(socket(address.any.sa_family, SOCK_STREAM | kSocketFlags, 0));
  if (connect(fd.get(), &address.any, Length(address.any)) != 0 &&
      errno != EINPROGRESS) {
    fd.Reset();
  }
  return std::make_unique<Link>(std::move(fd));
}

void Link::Send(const Header& header, std::string body) {
  Header framed = header;
  framed.body_bytes = body.size();
  output_.emplace_back(reinterpret_cast<const char*>(&framed), sizeof(framed));
  if (!body.empty()) output_.push_back(std::move(body));
  Flush();
  if (!flushed()) Wake();
}

void Link::Flush() {
  while (!output_.empty()) {
    const std::string& next = output_.front();
    const ssize_t sent = send(socket_.get(), next.data() + written_,
                              next.size() - written_, MSG_NOSIGNAL);
    if (sent < 0) return;  // If the link is broken, reading will find out.
    written_ += sent;
    if (written_ < next.size()) continue;
    output_.pop_front();
    written_ = 0;
  }
}

ssize_t Link::ReadSome() {
  auto& [header, body] = arriving_;
  const std::span<char> room =
      arrived_ < sizeof(header)
          ? std::span(reinterpret_cast<char*>(&header), sizeof(header))
                .subspan(arrived_)
          : std::span(body).subspan(arrived_ - sizeof(header));
  const ssize_t got = recv(socket_.get(), room.data(), room.size(), 0);
  if (got <= 0) return got;
  arrived_ += got;
  if (arrived_ == sizeof(header)) body.resize(header.body_bytes);
  if (arrived_ == sizeof(header) + body.size()) {
    input_.push_back(std::exchange(arriving_, {}));
    arrived_ = 0;
  }
  return got;
}

void Link::Pump() {
  if (closed()) return;
  Flush();
  ssize_t got = ReadSome();
  while (got > 0) got = ReadSome();
  if (got == 0 || errno != EAGAIN) {
    socket_.Reset();
    Wake();
  } else {
    WakeOn(socket_.get(), flushed() ? POLLIN : POLLIN | POLLOUT);
  }
}

std::optional<Message> Link::Receive() {
  if (input_.empty()) return std::nullopt;
  Message message = std::move(input_.front());
  input_.pop_front();
  Wake();  // Tasks that have had their turn may be waiting for it.
  return message;
}

std::unique_ptr<Listener> Listener::Open(Address address) {
  UniqueFd fd(socket(address.any.sa_family, SOCK_STREAM | kSocketFlags, 0));
  socklen_t length = Length(address.any);
  if (bind(fd.get(), &address.any, length) != 0 ||
      listen(fd.get(), SOMAXCONN) != 0 ||
      getsockname(fd.get(), &address.any, &length) != 0) {
    return nullptr;
  }
  auto listener = std::make_unique<Listener>();
  listener->socket_ = std::move(fd);
  listener->address_ = address;
  return listener;
}

std::unique_ptr<Link> Listener::Accept() {
  UniqueFd fd(accept4(socket_.get(), nullptr, nullptr, kSocketFlags));
  if (fd.valid()) return std::make_unique<Link>(std::move(fd));
  WakeOn(socket_.get(), POLLIN);
  return nullptr;
}

}  // namespace muster::doubles
