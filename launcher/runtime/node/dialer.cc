#include "launcher/runtime/node/dialer.h"

#include <unistd.h>

#include <fstream>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "launcher/runtime/net/peer_socket.h"
#include "launcher/runtime/process/process_table.h"

namespace muster {
namespace {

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
  const std::optional<PeerSocket> owner = FindPeerSocket(socket);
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
    if (HoldsAny(process, {target})) return Describe(process, ancestors[pid]);
  }
  return {};
}

}  // namespace muster
