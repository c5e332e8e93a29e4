#include "tests/double/interfaces.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace muster::doubles {
namespace {

std::optional<size_t> FirstMatch(const std::vector<std::string>& names,
                                 absl::string_view pattern) {
  const bool exclude = absl::ConsumePrefix(&pattern, "^");
  const bool exact = absl::ConsumePrefix(&pattern, "=");
  const std::vector<std::string> entries =
      absl::StrSplit(pattern, ',', absl::SkipEmpty());
  for (size_t i = 0; i < names.size(); ++i) {
    const bool listed = std::ranges::any_of(entries, [&](const auto& entry) {
      return exact ? names[i] == entry : names[i].starts_with(entry);
    });
    if (listed != exclude) return i;
  }
  return std::nullopt;
}

}  // namespace

std::optional<size_t> ChooseInterface(const std::vector<std::string>& names,
                                      const std::string& ifname) {
  if (!ifname.empty()) return FirstMatch(names, ifname);
  for (const char* pattern :
       {"ib", "^docker,lo,virbr", "docker", "lo", "virbr"}) {
    if (const auto found = FirstMatch(names, pattern)) return found;
  }
  return std::nullopt;
}

}  // namespace muster::doubles
