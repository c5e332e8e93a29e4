#include "launcher/runtime/ras/ras_address.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <set>
#include <system_error>

#include "absl/strings/numbers.h"
#include "common/unique_fd.h"
#include "launcher/runtime/net/port_holder.h"
#include "launcher/runtime/process/process_table.h"

namespace muster {
namespace {

constexpr char kDefaultAddress[] = "localhost:28028";

struct Listener {
  SocketAddress address;
  std::string link;  // as in /proc/PID/fd
};

// `bytes` is an in_addr or an in6_addr.
SocketAddress MakeAddress(int family, const void* bytes, uint16_t port) {
  SocketAddress address;
  if (family == AF_INET) {
    sockaddr_in raw = {.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&raw.sin_addr, bytes, sizeof raw.sin_addr);
    std::memcpy(&address.storage, &raw, address.length = sizeof raw);
  } else {
    sockaddr_in6 raw = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    std::memcpy(&raw.sin6_addr, bytes, sizeof raw.sin6_addr);
    std::memcpy(&address.storage, &raw, address.length = sizeof raw);
  }
  return address;
}

// /proc writes an address as words of 32 bits, each in the machine's order.
SocketAddress AddressInTable(absl::string_view hex, uint16_t port) {
  constexpr size_t kDigits = 8;
  std::array<uint32_t, 4> words = {};
  for (size_t i = 0; i < std::min(words.size(), hex.size() / kDigits); ++i) {
    if (!absl::SimpleHexAtoi(hex.substr(i * kDigits, kDigits), &words[i]))
      break;
  }
  return MakeAddress(hex.size() == kDigits ? AF_INET : AF_INET6, words.data(),
                     port);
}

// Much faster than /proc, for which the kernel walks its table of connections.
// With SO_REUSEADDR, which NCCL sets too, a socket that is only bound keeps
// nobody from listening.
bool IsSurelyFree(uint16_t port) {
  int family = AF_INET6;
  UniqueFd probe(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!probe.valid())
    probe.Reset(socket(family = AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  const int off = 0;
  setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(probe.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  const SocketAddress any = MakeAddress(family, &in6addr_any, port);
  return bind(probe.get(), reinterpret_cast<const sockaddr*>(&any.storage),
              any.length) == 0;
}

std::vector<Listener> ListenersOn(uint16_t port) {
  if (IsSurelyFree(port)) return {};
  std::vector<Listener> listeners;
  for (const auto& [address, link] : ListeningSockets(port))
    listeners.push_back({AddressInTable(address, port), link});
  return listeners;
}

std::set<std::string> DescriptorsOf(const std::vector<pid_t>& pids) {
  std::set<std::string> links;
  for (const pid_t pid : pids) {
    // This finds its folder even where /proc is that of an outer namespace.
    const std::vector<ProcessInfo> tree = Subtree(pid);
    if (tree.empty()) continue;
    for (const std::filesystem::path& fd :
         ListFolder(tree.front().folder + "/fd")) {
      std::error_code closed;
      links.insert(std::filesystem::read_symlink(fd, closed));
    }
  }
  return links;
}

// NCCL has resolved any name already, and listens on the result.
bool MayMean(const std::string& host, const SocketAddress& address) {
  if (const auto numeric = NumericAddress(host))
    return numeric->Host() == address.Host();
  return host != "localhost" || address.IsLoopback();
}

// The kernel prefers a listener on the very address to one on all addresses.
bool Competes(const SocketAddress& other, const SocketAddress& own) {
  const std::string host = own.Host();
  return host == "0.0.0.0" || host == "::" || other.Host() == host;
}

}  // namespace

std::optional<SocketAddress> NumericAddress(const std::string& host) {
  in6_addr bytes = {};
  for (const int family : {AF_INET, AF_INET6}) {
    if (inet_pton(family, host.c_str(), &bytes) == 1)
      return MakeAddress(family, &bytes, 0);
  }
  return std::nullopt;
}

std::optional<SocketAddress> FindRasAddress(const std::vector<pid_t>& pids,
                                            const Environment& environment) {
  const std::string text =
      Lookup(environment, "NCCL_RAS_ADDR").value_or(kDefaultAddress);
  const size_t colon = text.rfind(':');
  uint32_t port = 0;
  if (pids.empty() || colon == std::string::npos ||
      !absl::SimpleAtoi(text.substr(colon + 1), &port) || port > UINT16_MAX) {
    return std::nullopt;
  }
  std::string host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']'))
    host = host.substr(1, host.size() - 2);

  const std::vector<Listener> listeners = ListenersOn(port);
  if (listeners.empty()) return std::nullopt;
  const std::set<std::string> held = DescriptorsOf(pids);
  for (const Listener& own : listeners) {
    const auto is_rival = [&](const Listener& other) {
      return !held.contains(other.link) && Competes(other.address, own.address);
    };
    if (held.contains(own.link) && MayMean(host, own.address) &&
        std::ranges::none_of(listeners, is_rival)) {
      return own.address;
    }
  }
  return std::nullopt;
}

}  // namespace muster
