// `muster kv`: the job's store, for shell scripts.
#ifndef LAUNCHER_COMMANDS_KV_KV_COMMAND_H_
#define LAUNCHER_COMMANDS_KV_KV_COMMAND_H_

#include "launcher/config/command_line.h"

namespace muster {

// Prints its own errors, and returns the exit status.
int RunKv(const ParsedCommand& line);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_KV_KV_COMMAND_H_
