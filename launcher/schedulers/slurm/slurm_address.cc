#include "launcher/schedulers/slurm/slurm_address.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <map>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/host_list.h"
#include "common/unique_fd.h"
#include "launcher/base/files.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/runtime/process/spawn.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

constexpr int kScontrolTimeMs = 10'000;
constexpr int kMaxIncludeDepth = 8;
constexpr size_t kMaxFileBytes = 64 << 20;

// Empty if scontrol is missing or fails.
std::string ShowNode(const std::string& node, const Environment& environment) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return "";
  const UniqueFd reading(ends[0]);
  UniqueFd writing(ends[1]);
  const UniqueFd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  SpawnOptions options{
      .arguments = {"scontrol", "--oneliner", "show", "node", node},
      .environment = environment,
      .standard_fds = {null.get(), writing.get(), null.get()}};
  getrlimit(RLIMIT_NOFILE, &options.open_files);
  const Spawned scontrol = Spawn(options);
  if (scontrol.error != 0) return "";
  writing.Reset();

  std::string text;
  std::array<char, 4096> buffer{};
  pollfd readable{.fd = reading.get(), .events = POLLIN};
  while (poll(&readable, 1, kScontrolTimeMs) > 0) {
    const ssize_t count = read(reading.get(), buffer.data(), buffer.size());
    if (count <= 0) break;
    text.append(buffer.data(), count);
  }
  kill(scontrol.pid, SIGKILL);
  waitpid(scontrol.pid, nullptr, 0);
  return text;
}

// Names and addresses are host lists that run in parallel.
std::optional<std::string> AddressInLine(
    const std::string& node, const std::vector<std::string>& words) {
  std::map<std::string, std::string> values;
  for (const std::string& word : words) {
    const std::pair<std::string, std::string> pair = absl::StrSplit(word, '=');
    values.emplace(absl::AsciiStrToLower(pair.first),
                   absl::StrReplaceAll(pair.second, {{"\"", ""}}));
  }
  const auto names = ExpandHosts(values["nodename"]);
  if (!names.ok()) return std::nullopt;
  const size_t index = std::ranges::find(*names, node) - names->begin();
  if (index == names->size()) return std::nullopt;
  for (const char* key : {"nodeaddr", "nodehostname"}) {
    const auto hosts = ExpandHosts(values[key]);
    if (hosts.ok()) return (*hosts)[std::min(index, hosts->size() - 1)];
  }
  return std::nullopt;
}

std::optional<std::string> Search(const std::string& node,
                                  const std::string& text,
                                  const fs::path& folder, int depth) {
  const std::string joined = absl::StrReplaceAll(text, {{"\\\n", ""}});
  for (const absl::string_view line : absl::StrSplit(joined, '\n')) {
    const std::vector<std::string> words =
        absl::StrSplit(line.substr(0, line.find('#')), absl::ByAnyChar(" \t\r"),
                       absl::SkipEmpty());
    const bool includes = words.size() == 2 && depth < kMaxIncludeDepth &&
                          absl::EqualsIgnoreCase(words[0], "include");
    std::optional<std::string> address =
        includes
            ? Search(node,
                     ReadFile(folder / words[1], kMaxFileBytes).value_or(""),
                     folder, depth + 1)
            : AddressInLine(node, words);
    if (address) return address;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> FindNodeAddress(const std::string& node,
                                           const std::string& text,
                                           const std::string& folder) {
  return Search(node, text, folder, 0);
}

std::string AddressOfSlurmNode(const std::string& node,
                               const Environment& environment) {
  if (Resolve(node, 0).ok()) return node;
  if (auto shown = FindNodeAddress(node, ShowNode(node, environment), "")) {
    return *shown;
  }
  for (const fs::path file :
       {Lookup(environment, "SLURM_CONF").value_or("/etc/slurm/slurm.conf"),
        std::string("/run/slurm/conf/slurm.conf")}) {
    const std::string text = ReadFile(file, kMaxFileBytes).value_or("");
    if (auto listed = FindNodeAddress(node, text, file.parent_path())) {
      return *listed;
    }
  }
  return node;
}

}  // namespace muster
