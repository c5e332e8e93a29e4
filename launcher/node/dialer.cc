#include "launcher/node/dialer.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/unique_fd.h"
#include "launcher/net/sockets.h"
#include "launcher/process/process_table.h"

namespace muster {
namespace {

struct Owner {
  uid_t user = 0;
  uint64_t inode = 0;  // 0 once it is closed
};

sockaddr_in Ipv4(const SocketAddress& address) {
  sockaddr_in ipv4{};
  std::memcpy(&ipv4, &address.storage, sizeof ipv4);
  return ipv4;
}

std::optional<Owner> AskKernel(const sockaddr_in& from, const sockaddr_in& to) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request = {
      {.nlmsg_len = sizeof request,
       .nlmsg_type = SOCK_DIAG_BY_FAMILY,
       .nlmsg_flags = NLM_F_REQUEST},
      {.sdiag_family = AF_INET,
       .sdiag_protocol = IPPROTO_TCP,
       .idiag_states = UINT32_MAX,
       .id = {.idiag_sport = from.sin_port,
              .idiag_dport = to.sin_port,
              .idiag_src = {from.sin_addr.s_addr},
              .idiag_dst = {to.sin_addr.s_addr},
              .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  const UniqueFd kernel(
      socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  // Where the connection is gone, a listener on its port is found instead.
  if (send(kernel.get(), &request, sizeof request, 0) < 0 ||
      recv(kernel.get(), &reply, sizeof reply, MSG_DONTWAIT) != sizeof reply ||
      reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY ||
      reply.body.id.idiag_dport != to.sin_port) {
    return std::nullopt;
  }
  return Owner{reply.body.idiag_uid, reply.body.idiag_inode};
}

// Slower, but also where the kernel lacks tcp_diag.
std::optional<Owner> ReadTable(const sockaddr_in& from, const sockaddr_in& to) {
  const auto text = [](const sockaddr_in& address) {
    return absl::StrFormat("%08X:%04X", address.sin_addr.s_addr,
                           ntohs(address.sin_port));
  };
  std::ifstream table("/proc/net/tcp");
  for (std::string line; std::getline(table, line);) {
    const std::vector<std::string> words =
        absl::StrSplit(line, ' ', absl::SkipEmpty());
    if (Owner owner; words.size() > 9 && words[1] == text(from) &&
                     words[2] == text(to) &&
                     absl::SimpleAtoi(words[7], &owner.user) &&
                     absl::SimpleAtoi(words[9], &owner.inode)) {
      return owner;
    }
  }
  return std::nullopt;
}

bool Holds(const ProcessInfo& process, const std::string& target) {
  std::error_code error;
  for (std::filesystem::directory_iterator fd(process.folder + "/fd", error),
       end;
       !error && fd != end; fd.increment(error)) {
    std::error_code closed;
    if (std::filesystem::read_symlink(*fd, closed) == target) return true;
  }
  return false;
}

Dialer Describe(const ProcessInfo& process, std::set<pid_t> ancestors) {
  Dialer dialer{.pid = process.id.pid, .ancestors = std::move(ancestors)};
  std::set<std::string> files;
  std::ifstream maps(process.folder + "/maps");
  for (std::string line; std::getline(maps, line);) {
    if (const size_t at = line.find('/'); at != std::string::npos) {
      files.insert(line.substr(at));
    }
  }
  dialer.mapped_files.assign(files.begin(), files.end());
  std::ifstream variables(process.folder + "/environ");
  for (std::string entry; std::getline(variables, entry, '\0');) {
    dialer.environment.insert(std::pair<std::string, std::string>(
        absl::StrSplit(entry, absl::MaxSplits('=', 1))));
  }
  return dialer;
}

}  // namespace

std::optional<uint64_t> OwnUsersEnd(int socket) {
  const sockaddr_in from = Ipv4(OtherEnd(socket));
  const sockaddr_in to = Ipv4(OwnEnd(socket));
  std::optional<Owner> owner = AskKernel(from, to);
  if (!owner) owner = ReadTable(from, to);
  if (!owner || owner->inode == 0 || owner->user != geteuid()) {
    return std::nullopt;
  }
  return owner->inode;
}

Dialer FindDialer(pid_t worker, uint64_t inode) {
  const std::string target = absl::StrCat("socket:[", inode, "]");
  std::map<pid_t, std::set<pid_t>> ancestors = {{worker, {}}};
  for (const ProcessInfo& process : Descendants(getpid())) {
    const pid_t pid = process.id.pid;
    if (pid != worker) {
      if (!ancestors.contains(process.parent)) continue;
      ancestors[pid] = ancestors[process.parent];
      ancestors[pid].insert(process.parent);
    }
    if (Holds(process, target)) return Describe(process, ancestors[pid]);
  }
  return {};
}

}  // namespace muster
