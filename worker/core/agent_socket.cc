#include "worker/core/agent_socket.h"

#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "absl/strings/str_format.h"
#include "common/abstract_address.h"
#include "common/bootstrap.h"
#include "worker/core/spawn.h"

namespace muster::worker {
namespace {

std::string Reason(int error) { return std::generic_category().message(error); }

std::string FindBinary(const Environment& environment) {
  if (auto chosen = Lookup(environment, "MUSTER_BINARY")) return *chosen;
  Dl_info library;
  if (dladdr(reinterpret_cast<void*>(&FindBinary), &library) != 0) {
    std::error_code error;
    const auto beside = std::filesystem::canonical(library.dli_fname, error)
                            .parent_path()
                            .parent_path() /
                        "bin/muster";
    if (!error && access(beside.c_str(), X_OK) == 0) return beside;
  }
  return "muster";
}

}  // namespace

absl::StatusOr<UniqueFd> ConnectToAgent(const std::string& name,
                                        const Deadline& deadline) {
  const auto failed = [&](int error) {
    return absl::UnavailableError(absl::StrFormat(
        "Cannot reach the agent at %s=%s: %s. A worker must share its agent's "
        "network namespace; unset the variable to run without that agent.",
        kAgentSocketVariable, name, Reason(error)));
  };
  if (name.size() > AbstractAddress::kLongestName) return failed(ENAMETOOLONG);
  const AbstractAddress address(name);

  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!fd.valid()) return failed(errno);
  while (true) {
    // This bounds connect(), which blocks while the agent's backlog is full.
    const timeval limit = absl::ToTimeval(absl::FromChrono(deadline.Left()));
    setsockopt(fd.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    if (connect(fd.get(), address.get(), address.size()) == 0) return fd;
    if (errno != EINTR || deadline.Passed()) return failed(errno);
  }
}

absl::StatusOr<UniqueFd> StartOwnAgent(const Environment& environment) {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return absl::UnavailableError(absl::StrFormat(
        "Cannot make a socket for the agent: %s.", Reason(errno)));
  }
  UniqueFd ours(ends[0]);
  const UniqueFd theirs(ends[1]);

  const std::string binary = FindBinary(environment);
  const auto [pid, error] =
      Spawn({binary, kOwnAgentCommand}, environment, theirs.get(), kOwnAgentFd);
  if (error != 0) {
    return absl::UnavailableError(absl::StrFormat(
        "Cannot start '%s' as this process's agent: %s. Put muster in PATH, or "
        "set MUSTER_BINARY to its path.",
        binary, Reason(error)));
  }
  // That process forks the agent and exits. The program may reap it first, so
  // failure shows on the socket instead.
  while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
  return ours;
}

}  // namespace muster::worker
