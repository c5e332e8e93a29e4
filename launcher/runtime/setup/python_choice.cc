#include "launcher/runtime/setup/python_choice.h"

#include <filesystem>
#include <utility>
#include <vector>

#include "launcher/base/files.h"
#include "launcher/runtime/setup/installation.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

// These folders hold programs of all kinds, so a Python that lies beside muster
// there need not be the one that muster was installed for.
bool IsSharedFolder(const fs::path& folder) {
  return folder == "/bin" || folder == "/usr/bin" ||
         folder == "/usr/local/bin" || folder.native().ends_with("/.local/bin");
}

}  // namespace

std::string ChoosePython(const std::string& invoked_as,
                         const Environment& environment) {
  if (const auto chosen = Lookup(environment, "PYTHON_EXEC")) return *chosen;
  std::vector<fs::path> folders;
  std::error_code error;
  const fs::path link =
      FindProgram(invoked_as, environment).value_or(OwnFile());
  for (const fs::path& binary : {link, OwnFile()}) {
    fs::path folder =
        fs::absolute(binary, error).lexically_normal().parent_path();
    if (!IsSharedFolder(folder)) folders.push_back(std::move(folder));
  }
  std::vector<std::string> active;
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const auto root = Lookup(environment, variable)) {
      active.push_back(fs::path(*root) / "bin");
    }
  }
  // The one that was activated last comes first on PATH.
  const std::string path = ":" + Lookup(environment, "PATH").value_or("") + ":";
  const auto position = [&](const std::string& folder) {
    return path.find(":" + folder + ":");
  };
  if (active.size() == 2 && position(active[1]) < position(active[0])) {
    std::swap(active[0], active[1]);
  }
  folders.insert(folders.end(), active.begin(), active.end());
  for (const fs::path& folder : folders) {
    for (const char* name : {"python3", "python"}) {
      if (IsExecutable(folder / name)) return folder / name;
    }
  }
  const bool only_python = !FindProgram("python3", environment) &&
                           FindProgram("python", environment);
  return only_python ? "python" : "python3";
}

}  // namespace muster
