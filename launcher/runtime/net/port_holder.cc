#include "launcher/runtime/net/port_holder.h"

#include <filesystem>
#include <fstream>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/process/process_table.h"

namespace muster {

namespace fs = std::filesystem;

std::vector<ListeningSocket> ListeningSockets(uint32_t port) {
  constexpr char kListening[] = "0A";
  const std::string suffix = absl::StrFormat(":%04X", port);
  std::vector<ListeningSocket> sockets;
  for (const char* path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream table(path);
    for (std::string line; std::getline(table, line);) {
      if (line.find(suffix) == std::string::npos) continue;
      std::vector<absl::string_view> fields =
          absl::StrSplit(line, ' ', absl::SkipEmpty());
      if (fields.size() > 9 && fields[3] == kListening &&
          absl::ConsumeSuffix(&fields[1], suffix)) {
        sockets.push_back(
            {std::string(fields[1]), absl::StrCat("socket:[", fields[9], "]")});
      }
    }
  }
  return sockets;
}

std::optional<NetworkActions::PortHolder> FindPortHolder(uint32_t port) {
  std::set<std::string> sockets;
  for (const ListeningSocket& socket : ListeningSockets(port))
    sockets.insert(socket.link);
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
