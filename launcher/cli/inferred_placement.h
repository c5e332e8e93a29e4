// The placement of a job whose flags give none.
#ifndef LAUNCHER_CLI_INFERRED_PLACEMENT_H_
#define LAUNCHER_CLI_INFERRED_PLACEMENT_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "launcher/cli/command_line.h"
#include "launcher/node/options.h"

namespace muster {

// How this process was called.
struct Invocation {
  bool as_torchrun() const {
    return program.substr(program.rfind('/') + 1) == "torchrun";
  }

  Subcommand subcommand = Subcommand::kRun;
  std::string program;                 // argv[0]
  std::vector<std::string> arguments;  // after the subcommand
};

// Sets flags from a Slurm step, from MASTER_ADDR, MASTER_PORT, WORLD_SIZE and
// RANK, or from a Kubernetes Job's index. The caller must have one thread.
//
// It does not return in a Slurm task that only stands by its node's first task,
// nor in a batch script of several nodes, where the process becomes srun.
absl::Status InferPlacement(const Invocation& invocation, Settings& flags,
                            NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_CLI_INFERRED_PLACEMENT_H_
