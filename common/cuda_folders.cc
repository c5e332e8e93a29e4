#include "common/cuda_folders.h"

#include <dlfcn.h>
#include <glob.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <filesystem>
#include <span>
#include <system_error>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace muster {
namespace {

using Paths = std::vector<std::string>;

Paths ListIn(const Environment& environment, const std::string& variable) {
  return absl::StrSplit(Lookup(environment, variable).value_or(""), ':',
                        absl::SkipEmpty());
}

void AddMatches(const std::string& folder, const char* pattern, Paths& paths) {
  const std::string literal = absl::StrReplaceAll(
      folder, {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}});
  glob_t found = {};
  if (glob((literal + pattern).c_str(), GLOB_BRACE, nullptr, &found) == 0) {
    for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) {
      paths.emplace_back(path);
    }
  }
  globfree(&found);
}

// For a file in PREFIX/bin or PREFIX/lib. Links are not followed, since a
// virtual environment's python is one.
void AddPrefixOf(const char* file, Paths& prefixes) {
  if (file == nullptr) return;
  std::error_code ignored;
  const auto folder = std::filesystem::absolute(file, ignored).parent_path();
  if (folder.filename() == "bin" || folder.filename() == "lib") {
    prefixes.push_back(folder.parent_path());
  }
}

// The prefixes of this program, of the active environment, of muster itself,
// and of the python3 on PATH.
Paths PythonEnvironments(const Environment& environment) {
  Paths prefixes;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  AddPrefixOf(reinterpret_cast<const char*>(getauxval(AT_EXECFN)), prefixes);
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const auto set = Lookup(environment, variable)) {
      prefixes.push_back(*set);
    }
  }
  if (Dl_info own{}; dladdr(reinterpret_cast<void*>(&CudaFolders), &own) != 0) {
    AddPrefixOf(own.dli_fname, prefixes);
  }
  for (const std::string& folder : ListIn(environment, "PATH")) {
    const std::string python = folder + "/python3";
    if (access(python.c_str(), X_OK) != 0) continue;
    AddPrefixOf(python.c_str(), prefixes);
    break;
  }
  // Where pip installs outside an environment.
  if (const auto home = Lookup(environment, "HOME")) {
    prefixes.push_back(*home + "/.local");
  }
  prefixes.emplace_back("/usr/local");
  return prefixes;
}

}  // namespace

// Python's folders come before the system's. A PyTorch that is imported later
// would otherwise get the copy that we have loaded, and not the one it was
// built for.
Paths CudaFolders(const Environment& environment) {
  Paths folders;
  for (const std::string& folder : ListIn(environment, "LD_LIBRARY_PATH")) {
    folders.push_back(folder + "/");
  }
  if (const auto home = Lookup(environment, "CUDA_HOME")) {
    AddMatches(*home, "/{lib64,lib}/", folders);
  }
  for (const std::string& packages : ListIn(environment, "PYTHONPATH")) {
    AddMatches(packages, "/nvidia/*/lib/", folders);
  }
  for (const std::string& prefix : PythonEnvironments(environment)) {
    AddMatches(prefix, "/{lib,lib64}/python3*/*-packages/nvidia/*/lib/",
               folders);
    if (access((prefix + "/conda-meta").c_str(), F_OK) == 0) {
      folders.push_back(prefix + "/lib/");
    }
  }
  folders.insert(folders.end(), {"", "/usr/local/cuda/lib64/"});
  return folders;
}

}  // namespace muster
