#include "launcher/runtime/net/peer_socket.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "launcher/runtime/net/sockets.h"

namespace muster {
namespace {

// One end's view of a connection.
struct End {
  int family = AF_INET;
  inet_diag_sockid id{};
};

End MakeEnd(const SocketAddress& own, const SocketAddress& other) {
  const auto host = [](const SocketAddress& address) {
    return address.Host().substr(0, address.Host().find('%'));
  };
  End end;
  if (host(own).find(':') != std::string::npos) end.family = AF_INET6;
  inet_pton(end.family, host(own).c_str(), end.id.idiag_src);
  inet_pton(end.family, host(other).c_str(), end.id.idiag_dst);
  end.id.idiag_sport = htons(own.Port());
  end.id.idiag_dport = htons(other.Port());
  end.id.idiag_cookie[0] = end.id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;
  return end;
}

// The remains of a closed socket have no inode, and show as root's.
std::optional<PeerSocket> Owner(uid_t user, uint64_t inode) {
  if (user == 0 && inode == 0) return std::nullopt;
  return PeerSocket{user, inode};
}

std::optional<inet_diag_msg> AskKernel(const End& end) {
  const UniqueFd diag(
      socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request = {{.nlmsg_len = sizeof request,
                .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                .nlmsg_flags = NLM_F_REQUEST},
               {.sdiag_family = static_cast<uint8_t>(end.family),
                .sdiag_protocol = IPPROTO_TCP,
                .idiag_states = ~0U,
                .id = end.id}};
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  // Without such a connection, the kernel offers a listener on that port.
  if (send(diag.get(), &request, sizeof request, 0) != sizeof request ||
      recv(diag.get(), &reply, sizeof reply, MSG_DONTWAIT) != sizeof reply ||
      reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY ||
      reply.body.idiag_state == TCP_LISTEN) {
    return std::nullopt;
  }
  return reply.body;
}

std::optional<PeerSocket> SearchProc(const End& end) {
  for (const bool in_tcp6 : {false, true}) {
    const auto text = [&](const uint32_t* words, uint16_t port) {
      std::string address =
          end.family == AF_INET && in_tcp6
              ? absl::StrFormat("%024X", htonl(0xffff))  // mapped
              : "";
      for (int i = 0; i < (end.family == AF_INET ? 1 : 4); ++i) {
        absl::StrAppendFormat(&address, "%08X", words[i]);
      }
      return absl::StrFormat("%s:%04X", address, ntohs(port));
    };
    const std::string ends = text(end.id.idiag_src, end.id.idiag_sport) + " " +
                             text(end.id.idiag_dst, end.id.idiag_dport);
    std::ifstream table(in_tcp6 ? "/proc/net/tcp6" : "/proc/net/tcp");
    for (std::string line; std::getline(table, line);) {
      if (line.find(" " + ends) == std::string::npos) continue;
      const std::vector<std::string> fields =
          absl::StrSplit(line, ' ', absl::SkipEmpty());
      uid_t user = 0;
      uint64_t inode = 0;
      if (fields.size() > 9 && absl::SimpleAtoi(fields[7], &user) &&
          absl::SimpleAtoi(fields[9], &inode)) {
        return Owner(user, inode);
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<PeerSocket> FindPeerSocket(int connection) {
  const SocketAddress ours = OwnEnd(connection);
  const SocketAddress theirs = OtherEnd(connection);
  if (const auto found = AskKernel(MakeEnd(theirs, ours))) {
    return Owner(found->idiag_uid, found->idiag_inode);
  }
  if (AskKernel(MakeEnd(ours, theirs))) return std::nullopt;
  // Sandboxes, and kernels without the tcp_diag module, have only this table.
  return SearchProc(MakeEnd(theirs, ours));
}

}  // namespace muster
