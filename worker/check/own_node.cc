#include "worker/check/own_node.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <optional>
#include <stdexcept>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/check_worker.h"
#include "common/environment.h"
#include "muster/muster.h"

namespace muster::check {
namespace {

std::optional<std::string> Variable(const char* name) {
  return Lookup(CurrentEnvironment(), name);
}

size_t Number(const char* variable) {
  size_t number = 0;
  if (absl::SimpleAtoi(Variable(variable).value_or(""), &number)) return number;
  throw std::runtime_error(absl::StrCat(
      variable, " is not set. Start this program through muster check."));
}

std::vector<std::string> AddressesOf(const std::string& interface) {
  std::vector<std::string> addresses;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return addresses;
  for (const ifaddrs* i = first; i != nullptr; i = i->ifa_next) {
    if (i->ifa_addr == nullptr || i->ifa_name != interface) continue;
    const socklen_t size = i->ifa_addr->sa_family == AF_INET
                               ? sizeof(sockaddr_in)
                               : sizeof(sockaddr_in6);
    char text[NI_MAXHOST];
    if (getnameinfo(i->ifa_addr, size, text, sizeof text, nullptr, 0,
                    NI_NUMERICHOST) == 0 &&
        !std::string(text).starts_with("fe80:")) {
      addresses.emplace_back(text);
    }
  }
  freeifaddrs(first);
  return addresses;
}

}  // namespace

size_t NodeRank() { return Number("GROUP_RANK"); }

size_t NodeCount() { return Number("GROUP_WORLD_SIZE"); }

std::string OwnHost() {
  for (const char* name : {kCheckLoginVariable, "SLURMD_NODENAME"}) {
    if (const auto host = Variable(name)) return *host;
  }
  char name[256] = {};
  gethostname(name, sizeof name - 1);
  return name;
}

bool HasFrontEnd() { return Variable(kCheckLoginVariable).has_value(); }

std::string OwnAddress() {
  std::string own = muster_address();
  const auto names = Variable("GLOO_SOCKET_IFNAME");
  if (!names) return own;
  const std::vector<std::string> addresses =
      AddressesOf(names->substr(0, names->find(',')));
  if (addresses.empty() || std::ranges::count(addresses, own) > 0) return own;
  return addresses.front();
}

void Say(const std::string& line) {
  absl::FPrintF(stderr, "muster: %s\n", line);
}

}  // namespace muster::check
