#include "launcher/schedulers/pbs.h"

#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/runtime/net/sockets.h"

namespace muster {

FoundCopies FindPbsCopies(const Environment& environment) {
  const auto id = Lookup(environment, "PBS_JOBID");
  if (!id) return std::nullopt;
  const std::string path = Lookup(environment, "PBS_NODEFILE").value_or("");
  // It has a line for each CPU, if the job asks for that.
  const auto text = ReadFile(path, size_t{256} << 20);
  if (!text) {
    const std::string cause = absl::StrFormat(
        "PBS_NODEFILE is '%s', which cannot be read here", path);
    // PBS writes the file on the first host alone, where a container may hide
    // it from a job that has no other.
    if (Lookup(environment, "PBS_NODENUM").value_or("0") == "0") {
      return absl::FailedPreconditionError(
          cause +
          ", so this is a job of one node. --standalone says that this is "
          "meant.");
    }
    return absl::InvalidArgumentError(
        cause + ". Set it to a copy in a shared folder, or give --standalone.");
  }
  const std::vector<std::string> hosts =
      absl::StrSplit(*text, absl::ByAnyChar(" \t\r\n"), absl::SkipEmpty());
  ASSIGN_OR_RETURN(Copies copies,
                   OneOnEachHost(hosts, HostName(), "PBS_NODEFILE"));
  copies.starter = "the PBS job";
  copies.identity = *id;
  copies.no_replacements = true;
  copies.hint =
      "a PBS script runs on its first host alone. Put mpiexec before this "
      "command, or give --hostfile \"$PBS_NODEFILE\" to start the others "
      "through ssh. --standalone keeps to this host.";
  return copies;
}

}  // namespace muster
