#include "launcher/schedulers/hydra_hosts.h"

#include <poll.h>
#include <sys/socket.h>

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

// In "(vector,(0,1,2),(1,3,1))", each block is a first host, a number of hosts
// and the ranks on each. It may list more hosts than the ranks need.
int HostsInMapping(const std::string& mapping, int ranks) {
  std::vector<int> numbers;
  for (const auto word : absl::StrSplit(mapping, absl::ByAnyChar("(,)"))) {
    if (int number = 0; absl::SimpleAtoi(word, &number)) {
      numbers.push_back(number);
    }
  }
  std::set<int> hosts;
  for (size_t block = 0; block + 2 < numbers.size(); block += 3) {
    for (int i = 0; i < numbers[block + 1] && ranks > 0; ++i) {
      hosts.insert(numbers[block] + i);
      ranks -= numbers[block + 2];
    }
  }
  return static_cast<int>(hosts.size());
}

}  // namespace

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
