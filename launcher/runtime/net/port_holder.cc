#include "launcher/runtime/net/port_holder.h"

#include <filesystem>
#include <set>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/process/process_table.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

// As the links in /proc/PID/fd name them.
std::set<std::string> ListeningSockets(uint32_t port) {
  constexpr char kListening[] = "0A";
  const std::string suffix = absl::StrFormat(":%04X", port);
  std::set<std::string> sockets;
  for (const char* path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    const std::string table = ReadFile(path).value_or("");
    for (const absl::string_view line : absl::StrSplit(table, '\n')) {
      const std::vector<absl::string_view> fields =
          absl::StrSplit(line, ' ', absl::SkipEmpty());
      if (fields.size() > 9 && absl::EndsWith(fields[1], suffix) &&
          fields[3] == kListening) {
        sockets.insert(absl::StrCat("socket:[", fields[9], "]"));
      }
    }
  }
  return sockets;
}

}  // namespace

std::optional<NetworkActions::PortHolder> FindPortHolder(uint32_t port) {
  const std::set<std::string> sockets = ListeningSockets(port);
  for (const ProcessInfo& process : AllProcesses()) {
    if (!HoldsAny(process, sockets)) continue;
    std::error_code error;
    const fs::path program = fs::read_symlink(process.folder + "/exe", error);
    return NetworkActions::PortHolder{
        .description = absl::StrFormat("%s (pid %d)", Printable(process.name),
                                       process.id.pid),
        .is_muster = program.filename().native().starts_with("muster") ||
                     program == fs::read_symlink("/proc/self/exe", error)};
  }
  return std::nullopt;
}

}  // namespace muster
