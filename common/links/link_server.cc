#include "common/links/link_server.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <future>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/links/transfer.h"
#include "common/status_macros.h"

namespace muster {
namespace {

// Connections that have not sent their request. One more evicts the oldest.
constexpr size_t kMostCallers = 64;

struct Caller {
  UniqueFd fd;
  links::Request request;
  size_t received = 0;
};

absl::Status CannotListen(const std::string& address, const std::string& why) {
  return absl::UnavailableError(
      absl::StrCat("Cannot listen on ", address, " to test links: ", why, "."));
}

absl::StatusOr<UniqueFd> Listen(const std::string& address) {
  const addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                          .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(address.c_str(), "0", &hints, &found) != 0) {
    return CannotListen(address, "that is not a numeric address");
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found,
                                                             freeaddrinfo);
  UniqueFd fd(
      socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (fd.valid()) {
    const int off = 0;
    const int on = 1;
    setsockopt(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (bind(fd.get(), found->ai_addr, found->ai_addrlen) == 0 &&
        listen(fd.get(), SOMAXCONN) == 0) {
      return fd;
    }
  }
  return CannotListen(address, std::generic_category().message(errno));
}

uint32_t PortOf(int fd) {
  // The port has the same place in an address of IPv4.
  sockaddr_in6 address = {};
  socklen_t size = sizeof address;
  getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin6_port);
}

void Serve(UniqueFd fd, links::Request request, int stop_fd) {
  const links::Channel channel = {
      fd.get(), links::Now() + absl::Milliseconds(request.limit_ms), stop_fd};
  const uint64_t machine = links::MachineId();
  char byte = 0;
  channel.Write(&machine, sizeof machine);
  if (channel.Read(&byte, 1) != 1) return;
  if (request.server_sends != 0) {
    SendData(channel, request.bytes);
  } else {
    ReceiveData(channel, request.bytes);
  }
  // The client closes first, which leaves no socket in TIME_WAIT.
  channel.Read(&byte, 1);
}

// Returns whether the request is now whole. Closes a connection that has ended.
bool ReadRequest(Caller& caller) {
  const ssize_t size =
      recv(caller.fd.get(),
           reinterpret_cast<char*>(&caller.request) + caller.received,
           sizeof caller.request - caller.received, 0);
  if (size == 0 || (size < 0 && errno != EAGAIN)) caller.fd.Reset();
  if (size > 0) caller.received += size;
  return caller.received == sizeof caller.request;
}

void AcceptUntilStopped(int listener, int stop_fd, uint64_t key) {
  std::vector<Caller> callers;
  std::vector<std::future<void>> transfers;
  while (true) {
    std::vector<pollfd> fds = {{stop_fd, POLLIN, 0}, {listener, POLLIN, 0}};
    for (const Caller& caller : callers) {
      fds.push_back({caller.fd.get(), POLLIN, 0});
    }
    poll(fds.data(), fds.size(), -1);
    if (fds[0].revents != 0) return;
    std::erase_if(transfers, [](const std::future<void>& transfer) {
      return transfer.wait_for(std::chrono::seconds(0)) ==
             std::future_status::ready;
    });
    for (size_t i = 0; i < callers.size(); ++i) {
      if (fds[i + 2].revents == 0 || !ReadRequest(callers[i])) continue;
      UniqueFd fd = std::move(callers[i].fd);
      if (callers[i].request.key != key) continue;
      try {
        transfers.push_back(std::async(std::launch::async, Serve, std::move(fd),
                                       callers[i].request, stop_fd));
      } catch (const std::system_error&) {
        // There is no thread to be had. The client reports the hang-up.
      }
    }
    std::erase_if(callers, [](const Caller& c) { return !c.fd.valid(); });
    if (fds[1].revents == 0) continue;
    UniqueFd fd(
        accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (fd.valid()) {
      if (callers.size() == kMostCallers) callers.erase(callers.begin());
      callers.push_back({.fd = std::move(fd)});
    } else if (errno == EMFILE || errno == ENFILE) {
      poll(fds.data(), 1, 50);  // the listener stays ready, so do not spin
    }
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<LinkServer>> LinkServer::Open(
    const std::string& address, uint64_t key) {
  absl::StatusOr<UniqueFd> listener = Listen(address.empty() ? "::" : address);
  if (!listener.ok() && address.empty()) listener = Listen("0.0.0.0");
  std::unique_ptr<LinkServer> server(new LinkServer);
  ASSIGN_OR_RETURN(server->listener_, std::move(listener));
  server->port_ = PortOf(server->listener_.get());
  server->stop_.Reset(eventfd(0, EFD_CLOEXEC));
  if (!server->stop_.valid()) {
    return CannotListen("a port", std::generic_category().message(errno));
  }
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  absl::Status status;
  try {
    server->thread_ = std::thread(AcceptUntilStopped, server->listener_.get(),
                                  server->stop_.get(), key);
  } catch (const std::system_error& error) {
    status = CannotListen("a port", error.what());
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  RETURN_IF_ERROR(status);
  return server;
}

LinkServer::~LinkServer() {
  if (!thread_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

}  // namespace muster
