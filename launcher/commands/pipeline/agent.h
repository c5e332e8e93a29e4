// A pipeline is itself a job, with one worker on each node: the driver, which
// starts that node's part of every step. This is that job's agent.
#ifndef LAUNCHER_COMMANDS_PIPELINE_AGENT_H_
#define LAUNCHER_COMMANDS_PIPELINE_AGENT_H_

#include <string>

#include "common/unique_fd.h"
#include "launcher/runtime/node/options.h"

namespace muster::pipeline {

// Becomes the agent, in a child of the driver, and speaks driver.proto to it.
// Exits with the job's status. Removes `scratch` if the driver dies.
[[noreturn]] void RunPipelineAgent(const NodeOptions& options, UniqueFd driver,
                                   const std::string& scratch);

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_AGENT_H_
