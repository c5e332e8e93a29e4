#include "launcher/schedulers/hydra_hosts.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace muster {
namespace {

constexpr int kAnswerTimeMs = 10'000;

// Sends a command of PMI-1, and returns a field of the reply, or "".
std::string Ask(int fd, const std::string& command, const std::string& field) {
  const std::string line = "cmd=" + command + "\n";
  if (send(fd, line.data(), line.size(), MSG_NOSIGNAL) < 0) return "";
  std::string reply;
  pollfd ready{.fd = fd, .events = POLLIN};
  for (char c = 0; poll(&ready, 1, kAnswerTimeMs) > 0 &&
                   recv(fd, &c, 1, 0) == 1 && c != '\n';) {
    reply += c;
  }
  for (absl::string_view word : absl::StrSplit(reply, ' ')) {
    if (absl::ConsumePrefix(&word, field + "=")) return std::string(word);
  }
  return "";
}

// Consecutive hosts that have the same number of ranks.
struct Block {
  uint32_t first_host = 0;
  uint32_t hosts = 1;
  uint32_t ranks_on_each = 1;
};

// Takes "(FIRST,HOSTS,RANKS)", or "FIRST" for one rank on one host.
std::optional<Block> ConsumeBlock(absl::string_view& text) {
  const bool is_triple = absl::ConsumePrefix(&text, "(");
  const size_t end = text.find_first_of(is_triple ? ")" : ",])");
  if (end == absl::string_view::npos) return std::nullopt;
  const std::vector<absl::string_view> words =
      absl::StrSplit(text.substr(0, end), ',');
  text.remove_prefix(is_triple ? end + 1 : end);
  Block block;
  if (!absl::SimpleAtoi(words[0], &block.first_host)) return std::nullopt;
  if (!is_triple) return block;
  if (words.size() != 3 || !absl::SimpleAtoi(words[1], &block.hosts) ||
      !absl::SimpleAtoi(words[2], &block.ranks_on_each) ||
      block.ranks_on_each == 0) {
    return std::nullopt;
  }
  return block;
}

}  // namespace

int HostsInMapping(absl::string_view mapping, int ranks) {
  if (!absl::ConsumePrefix(&mapping, "(vector")) return 0;
  std::set<uint32_t> hosts;
  int64_t unplaced = ranks;
  while (absl::ConsumePrefix(&mapping, ",")) {
    absl::ConsumePrefix(&mapping, "[");
    const std::optional<Block> block = ConsumeBlock(mapping);
    if (!block) return 0;
    // MPICH 4.0 also lists the hosts for which no rank is left.
    for (uint32_t i = 0; i < block->hosts && unplaced > 0; ++i) {
      hosts.insert(block->first_host + i);
      unplaced -= block->ranks_on_each;
    }
    // A repeat adds no host.
    if (absl::ConsumePrefix(&mapping, "]x")) {
      mapping.remove_prefix(
          std::min(mapping.find_first_of(",)"), mapping.size()));
    }
  }
  return mapping == ")" ? static_cast<int>(hosts.size()) : 0;
}

int AskHydraForHosts(int pmi_fd, int ranks) {
  if (Ask(pmi_fd, "init pmi_version=1 pmi_subversion=1", "rc") != "0") return 0;
  const std::string name = Ask(pmi_fd, "get_my_kvsname", "kvsname");
  const std::string mapping =
      Ask(pmi_fd, "get kvsname=" + name + " key=PMI_process_mapping", "value");
  // Or Hydra would take our exit for a crash.
  Ask(pmi_fd, "finalize", "cmd");
  return HostsInMapping(mapping, ranks);
}

}  // namespace muster
