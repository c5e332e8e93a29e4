#include "launcher/schedulers/flux.h"

#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/bootstrap.h"
#include "common/status_macros.h"
#include "launcher/schedulers/ask/ask_programs.h"

namespace muster {
namespace {

std::string Ask(const std::vector<std::string>& words,
                const Environment& environment) {
  return std::string(absl::StripAsciiWhitespace(
      AskPrograms({words}, environment, absl::Minutes(1))[0]));
}

// No variable tells which tasks are on which host.
absl::Status ReadTaskMap(int task, const Environment& environment,
                         Copies& copies) {
  const auto ask = [&](const char* option, int value) {
    return Ask({"flux", "job", "taskmap", absl::StrCat(option, "=", value),
                copies.identity},
               environment);
  };
  copies.master_host = ask("--hostname", 0);
  if (!copies.master_host.empty() &&
      (copies.count == copies.hosts ||
       (absl::SimpleAtoi(ask("--nodeid", task), &copies.host_rank) &&
        absl::SimpleAtoi(ask("--ntasks", copies.host_rank),
                         &copies.count_here)))) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "`flux job taskmap` does not tell the hosts of FLUX_JOB_ID. Put flux on "
      "PATH, or give --nnodes, --node-rank and --master-addr.");
}

// An allocation is an instance of Flux that has a job id, unlike the cluster's.
FoundCopies CheckAllocation(const Environment& environment) {
  int size = 0;
  if (!Lookup(environment, "FLUX_URI") ||
      Ask({"flux", "getattr", "jobid"}, environment).empty() ||
      !absl::SimpleAtoi(Ask({"flux", "getattr", "size"}, environment), &size) ||
      size == 1) {
    return std::nullopt;
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "the Flux allocation has %d nodes, but its script runs on the first "
      "alone. Put `flux run -N %d` before this command. --standalone keeps to "
      "this node.",
      size, size));
}

}  // namespace

FoundCopies FindFluxCopies(const Environment& environment) {
  const auto id = Lookup(environment, "FLUX_JOB_ID");
  if (!id) return CheckAllocation(environment);
  const auto number = [&](const char* name, int min, int max) {
    return ParseInt(name, Lookup(environment, name).value_or(""), min, max);
  };
  Copies copies{.starter = "the Flux job",
                .identity = *id,
                .no_replacements = true,
                .own_variables = {"FLUX_TASK_RANK", "FLUX_TASK_LOCAL_ID",
                                  "PMI_RANK", "PMI_SIZE"}};
  ASSIGN_OR_RETURN(copies.count, number("FLUX_JOB_SIZE", 1, kMaxWorldSize));
  ASSIGN_OR_RETURN(copies.hosts, number("FLUX_JOB_NNODES", 1, copies.count));
  ASSIGN_OR_RETURN(const int task,
                   number("FLUX_TASK_RANK", 0, copies.count - 1));
  if (copies.hosts == 1) {
    copies.count_here = copies.count;
  } else {
    copies.host_rank = task;  // if each host has one task
    RETURN_IF_ERROR(ReadTaskMap(task, environment, copies));
  }
  ASSIGN_OR_RETURN(copies.local_rank,
                   number("FLUX_TASK_LOCAL_ID", 0, copies.count_here - 1));
  return copies;
}

}  // namespace muster
