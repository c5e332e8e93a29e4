#include "launcher/config/help.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace muster {
namespace {

constexpr size_t kHelpColumn = 30;
constexpr size_t kWidth = 79;

constexpr char kRunIntroduction[] =
    R"(Usage: muster run [flags] SCRIPT [arguments]

Starts this node's workers of a job. Run it once on each node. It takes
torchrun's flags, with dashes or underscores, and their PET_ variables.

Examples:
  One node, one worker per GPU:
    muster run --nproc-per-node gpu train.py --lr 0.1
  Two nodes; the second has --node-rank 1:
    muster run --nnodes 2 --node-rank 0 --master-addr gpu1 \
        --nproc-per-node 8 train.py
  Two to eight nodes that come and go; the same line on each:
    muster run --nnodes 2:8 --rdzv-backend c10d --rdzv-endpoint gpu1 \
        --max-restarts 5 --hang-timeout 10m --nproc-per-node 8 train.py
)";

constexpr char kCheckIntroduction[] =
    R"(Usage: muster check [flags]

Runs each collective and both scatters across the job's nodes, verifies the
results, and prints a table. It uses GPUs where there are some, with one worker
for each unless told otherwise. Run it once on each node.

Examples:
  muster check
  muster check --nnodes 2 --node-rank 0 --master-addr gpu1
)";

constexpr char kMasterIntroduction[] =
    R"(Usage: muster master [flags]

Runs a standing master for many jobs, which it tells apart by --rdzv-id. They go
on through a restart of it.

Example:
  muster master --state-dir /var/lib/muster --token-file /etc/muster/token
  muster run --rdzv-backend c10d --rdzv-endpoint head --rdzv-id job7 \
      --token-file /etc/muster/token --nnodes 4 train.py
)";

constexpr char kPipelineIntroduction[] =
    R"(Usage: muster pipeline [flags] FILE.yaml

Runs the file's steps in order, each as a job, and passes results between them.
Run it once on each of a fixed number of nodes. Flags for workers, failures and
output hold for every step that does not say otherwise.

Example:
  muster pipeline flow.yaml --state-dir state --results results.json

  steps:
    search:
      run: [search.py]                # rank 0 writes $MUSTER_RESULT_FILE
      nproc_per_node: 4
    train:
      run: [train.py, --lr, "${lr}"]
      inputs: {lr: search.best.0.lr}  # also as JSON, in $MUSTER_INPUTS
      max_restarts: 2

A step also takes depends, env, framework and nnodes.
)";

// By Subcommand.
constexpr const char* kIntroductions[] = {kRunIntroduction, kCheckIntroduction,
                                          kMasterIntroduction,
                                          kPipelineIntroduction};

std::string Describe(const Flag& flag) {
  std::string line = "  ";
  if (flag.letter != '\0') line += {'-', flag.letter, ',', ' '};
  absl::StrAppend(&line, "--", std::string(flag.name),
                  flag.is_switch() ? "" : " ", std::string(flag.value));
  std::string text;
  const auto break_line = [&] { text += std::exchange(line, "") + "\n"; };
  if (line.size() >= kHelpColumn) break_line();
  for (const absl::string_view word :
       absl::StrSplit(std::string(flag.help), ' ')) {
    if (line.size() + 1 + word.size() > kWidth) break_line();
    line.resize(std::max(line.size(), kHelpColumn), ' ');
    absl::StrAppend(&line, " ", word);
  }
  break_line();
  return text;
}

}  // namespace

std::string Overview() {
  return R"(Usage: muster COMMAND [flags]

Launches jobs that span many machines.

  run          start this node's workers of a job, as torchrun does
  check        test the collectives across a job's nodes
  pipeline     run several jobs in order, and pass results between them

For a running job:
  status       show its nodes, ranks and earlier verdicts
  logs         show its workers' output
  stacks       show where each rank is
  signal       send its workers a signal
  restart      start all its workers anew
  drain        take a node out of it
  stop         end it
  kv           use its store, from a worker that is a shell script

  master       run a standing master for many jobs
  token        make a secret
  completions  print completions for bash or zsh
  --version    show the version, and the NCCL and CUDA that it finds

`muster COMMAND --help` shows a command's flags.
)";
}

std::string Help(Subcommand subcommand) {
  std::string text = kIntroductions[static_cast<int>(subcommand)];
  for (const FlagGroup& group : FlagGroups()) {
    std::string flags;
    for (const Flag& flag : group.flags) {
      if (AppliesTo(flag, subcommand)) flags += Describe(flag);
    }
    if (!flags.empty()) {
      absl::StrAppend(&text, "\n", std::string(group.title), ":\n", flags);
    }
  }
  return text;
}

}  // namespace muster
