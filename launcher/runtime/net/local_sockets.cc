#include "launcher/runtime/net/local_sockets.h"

#include <unistd.h>

#include <climits>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/abstract_address.h"
#include "launcher/base/files.h"
#include "launcher/base/random_id.h"

namespace muster {
namespace {

constexpr size_t kMaxTableBytes = size_t{256} << 20;

// `attach` is bind or connect.
template <typename Attach>
UniqueFd Open(const std::string& name, Attach attach) {
  const AbstractAddress address(name);
  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (attach(fd.get(), address.get(), address.size()) != 0) return {};
  return fd;
}

std::string SteeringPrefix() {
  return absl::StrCat("muster/steering/", geteuid(), "/");
}

}  // namespace

UniqueFd ListenAbstract(const std::string& name) {
  UniqueFd fd = Open(name, bind);
  return listen(fd.get(), INT_MAX) == 0 ? std::move(fd) : UniqueFd();
}

std::optional<ucred> PeerOf(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return std::nullopt;
  }
  return peer;
}

bool PeerIsOwnUser(int socket) {
  const std::optional<ucred> peer = PeerOf(socket);
  return peer && peer->uid == geteuid();
}

UniqueFd ListenForSteering() {
  return ListenAbstract(absl::StrCat(SteeringPrefix(), absl::Hex(RandomId())));
}

std::vector<UniqueFd> ConnectToOwnSteeringSockets() {
  const std::string table =
      ReadFile("/proc/net/unix", kMaxTableBytes).value_or("");
  const std::string mark = " @" + SteeringPrefix();
  // Accepted connections are listed under their listener's name.
  std::set<std::string> names;
  for (const absl::string_view line : absl::StrSplit(table, '\n')) {
    if (const size_t at = line.find(mark); at != absl::string_view::npos) {
      names.emplace(line.substr(at + 2));
    }
  }
  std::vector<UniqueFd> connections;
  for (const std::string& name : names) {
    // Any user may take any name.
    UniqueFd fd = Open(name, connect);
    if (fd.valid() && PeerIsOwnUser(fd.get())) {
      connections.push_back(std::move(fd));
    }
  }
  return connections;
}

}  // namespace muster
