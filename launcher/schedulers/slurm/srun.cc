#include "launcher/schedulers/slurm/srun.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/runtime/security/token.h"
#include "launcher/runtime/setup/installation.h"
#include "launcher/runtime/setup/security_options.h"
#include "launcher/schedulers/slurm/slurm.h"

namespace muster {

bool LeavesNodesToSrun(const Placement& placement) {
  return (!placement.nodes || placement.nodes->max > 1) &&
         !placement.node_rank && !placement.master_addr &&
         !placement.endpoint && !placement.standalone &&
         placement.master_port != 0;
}

absl::Status BecomeSrun(const ParsedCommand& parsed, const LaunchPlan& plan,
                        Environment environment) {
  ASSIGN_OR_RETURN(
      const std::string token,
      ReadSecret(plan.secret, environment, WithoutOwnSecret::kMakeOne));
  if (!token.empty()) setenv(kTokenVariable, token.c_str(), 1);

  std::vector<std::string> words = SrunCommand(environment);
  words.insert(words.end(), {PathAsCalled(plan.invoked_as, environment),
                             parsed.command->name});
  // What these two flags gave is in the environment by now, which srun passes
  // on. The token's file may exist only on this node.
  for (const std::string& word :
       parsed.ArgumentsWithout({"token-file", "env"})) {
    words.push_back(word);
  }
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);

  WriteFully(STDERR_FILENO,
             absl::StrFormat("muster: starting on the batch job's %d nodes "
                             "through srun. --standalone keeps to this one.\n",
                             NodesOfBatchJob(environment)));
  execvp(pointers[0], pointers.data());
  return absl::InvalidArgumentError(
      absl::StrCat("cannot run srun: ", ErrorText(errno), ". Put it on PATH."));
}

}  // namespace muster
