// Where this muster is installed, and how another node can recognise or copy
// it.
#ifndef LAUNCHER_RUNTIME_SETUP_INSTALLATION_H_
#define LAUNCHER_RUNTIME_SETUP_INSTALLATION_H_

#include <filesystem>
#include <string>
#include <vector>

#include "common/environment.h"
#include "common/unique_fd.h"

namespace muster {

// The binary itself, with all links resolved.
std::filesystem::path OwnFile();

// The absolute path of argv[0]. A link is kept, since it chooses the Python.
std::string PathAsCalled(const std::string& program,
                         const Environment& environment);

// The version and the linker's build id, as one word that is fit for a path.
std::string BuildName();

// Where the worker of `muster check` is, if it is installed.
std::filesystem::path CheckWorkerFile();

struct InstalledFile {
  std::string path;  // within an installation
  UniqueFd fd;
  size_t size = 0;
};

// The binary, last, and what `muster check` needs, if that is there.
std::vector<InstalledFile> OpenOwnFiles();

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_SETUP_INSTALLATION_H_
