#include "launcher/schedulers/lsf.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/bootstrap.h"
#include "common/status_macros.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/net/sockets.h"

namespace muster {

FoundCopies FindLsfCopies(const Environment& environment) {
  const auto id = Lookup(environment, "LSB_JOBID");
  const auto list = Lookup(environment, "LSB_MCPU_HOSTS");
  if (!id || !list) return std::nullopt;
  const std::vector<std::string> words =
      absl::StrSplit(*list, ' ', absl::SkipEmpty());
  std::vector<std::string> hosts;
  for (size_t i = 0; i < words.size(); i += 2) {
    RETURN_IF_ERROR(
        ParseInt("the count after " + words[i] + " in LSB_MCPU_HOSTS",
                 i + 1 < words.size() ? words[i + 1] : "", 0, kAny)
            .status());
    hosts.push_back(words[i]);
  }
  ASSIGN_OR_RETURN(Copies copies,
                   OneOnEachHost(hosts, HostName(), "LSB_MCPU_HOSTS"));
  const std::string remedy =
      "Put `blaunch -z \"HOSTS\"` before this command, with each host of "
      "LSB_MCPU_HOSTS once. --standalone keeps to this host.";
  // blaunch numbers its tasks from 1, and by default starts one for each slot.
  ASSIGN_OR_RETURN(
      const int task,
      ParseInt("LSF_PM_TASKID",
               Lookup(environment, "LSF_PM_TASKID").value_or("0"), 0, kAny));
  if (task > copies.hosts) {
    return absl::InvalidArgumentError(
        absl::StrFormat("LSF_PM_TASKID is %d, but the LSF job has %s. %s", task,
                        Count(copies.hosts, "host"), remedy));
  }
  copies.starter = "the LSF job";
  // The elements of an array share their id.
  copies.identity =
      absl::StrCat(Lookup(environment, "LSB_JOBINDEX").value_or(""), "@", *id);
  copies.no_replacements = true;
  copies.hint = "an LSF script runs on its first host alone. " + remedy;
  return copies;
}

}  // namespace muster
