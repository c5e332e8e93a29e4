#include "launcher/runtime/probe/probe.h"

#include <sys/stat.h>
#include <unistd.h>

#include <string_view>

#include "launcher/base/files.h"

namespace muster {
namespace {

constexpr std::string_view kSource =
#include "launcher/runtime/probe/source.inc"
    ;

}  // namespace

Environment InstallProbe(const std::string& scratch,
                         const Environment& inherited) {
  // PYTHONPATH cannot hold a colon.
  if (Lookup(inherited, "MUSTER_PROBE") == "0" || scratch.empty() ||
      scratch.find(':') != std::string::npos) {
    return {};
  }
  // Another user may have taken the name of a folder that a cleaner removed.
  struct stat folder{};
  if (lstat(scratch.c_str(), &folder) != 0 || folder.st_uid != geteuid())
    return {};
  const std::string file = scratch + "/sitecustomize.py";
  if (access(file.c_str(), F_OK) != 0 && !WriteFile(file, kSource).ok()) {
    unlink(file.c_str());
    return {};
  }
  // An empty entry would mean the current folder.
  const auto path = Lookup(inherited, "PYTHONPATH");
  return {{"PYTHONPATH", scratch + (path ? ":" + *path : "")}};
}

}  // namespace muster
