#ifndef LAUNCHER_COMMANDS_VERSION_TEXT_H_
#define LAUNCHER_COMMANDS_VERSION_TEXT_H_

#include <string>

namespace muster {

// For --version. Loads NCCL and CUDA, as a worker would, to ask for theirs.
std::string VersionText(const std::string& commit);

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_VERSION_TEXT_H_
