#include "common/bootstrap.h"

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/status_macros.h"

namespace muster {
namespace {

constexpr std::array<const char*, 4> kVariables = {"MASTER_ADDR", "MASTER_PORT",
                                                   "WORLD_SIZE", "RANK"};

}  // namespace

bool HasBootstrap(const Environment& environment) {
  return std::ranges::all_of(kVariables, [&](const char* name) {
    return Lookup(environment, name).has_value();
  });
}

absl::StatusOr<std::optional<Bootstrap>> ReadBootstrap(
    const Environment& environment) {
  std::vector<std::string> set;
  std::vector<std::string> unset;
  for (const char* name : kVariables) {
    (Lookup(environment, name) ? set : unset).emplace_back(name);
  }
  if (set.empty()) return std::nullopt;
  if (!unset.empty()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s %s not set, but %s %s. Set all four to join a job, or none for a "
        "job of one process.",
        absl::StrJoin(unset, ", "), unset.size() == 1 ? "is" : "are",
        absl::StrJoin(set, ", "), set.size() == 1 ? "is" : "are"));
  }
  const auto number = [&](const char* name, int min, int max) {
    return ParseInt(name, environment.at(name), min, max);
  };
  Bootstrap bootstrap{.master_addr = environment.at("MASTER_ADDR")};
  ASSIGN_OR_RETURN(bootstrap.master_port, number("MASTER_PORT", 1, 65535));
  ASSIGN_OR_RETURN(bootstrap.world_size,
                   number("WORLD_SIZE", 1, kMaxWorldSize));
  ASSIGN_OR_RETURN(bootstrap.rank,
                   number("RANK", 0, std::numeric_limits<int>::max()));
  if (bootstrap.rank >= bootstrap.world_size) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "RANK is %d, but WORLD_SIZE is %d. Ranks go from 0 to %d.",
        bootstrap.rank, bootstrap.world_size, bootstrap.world_size - 1));
  }
  return bootstrap;
}

absl::StatusOr<int> ParseInt(const std::string& name, const std::string& text,
                             int min, int max) {
  int value = 0;
  if (absl::SimpleAtoi(text, &value) && value >= min && value <= max) {
    return value;
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("%s is '%s', but must be a whole number %s.", name, text,
                      max == std::numeric_limits<int>::max()
                          ? absl::StrFormat("of at least %d", min)
                          : absl::StrFormat("from %d to %d", min, max)));
}

}  // namespace muster
