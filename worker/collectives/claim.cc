#include "worker/collectives/claim.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/host_list.h"
#include "common/status_macros.h"
#include "worker/core/hash.h"

namespace muster::worker {
namespace {

using Counts = std::map<int, uint64_t>;

constexpr size_t kMostCallsListed = 4;

std::string Join(const Counts& counts) {
  return absl::StrJoin(counts, ",", absl::PairFormatter(":"));
}

Counts SplitCounts(absl::string_view text, int team_size) {
  Counts counts;
  for (const absl::string_view entry : absl::StrSplit(text, ',')) {
    const std::pair<absl::string_view, absl::string_view> parts =
        absl::StrSplit(entry, ':');
    int peer = 0;
    uint64_t count = 0;
    if (absl::SimpleAtoi(parts.first, &peer) && peer >= 0 && peer < team_size &&
        absl::SimpleAtoi(parts.second, &count)) {
      counts[peer] = count;
    }
  }
  return counts;
}

Claim Parse(const std::string& serialized, int team_size) {
  std::vector<std::string> fields =
      absl::StrSplit(serialized, absl::MaxSplits('\n', 3));
  fields.resize(4);
  return {.text = fields[0],
          .refusal = fields[3],
          .sends = SplitCounts(fields[1], team_size),
          .receives = SplitCounts(fields[2], team_size)};
}

std::string Name(const std::vector<uint32_t>& ranks) {
  return absl::StrCat(ranks.size() == 1 ? "rank " : "ranks ",
                      FoldNumbers(ranks));
}

absl::Status CompareTexts(const std::vector<Claim>& claims, const Team& team) {
  std::map<std::string, std::vector<uint32_t>> callers;
  for (int i = 0; i < team.size(); ++i) {
    callers[claims[i].text].push_back(team.ranks()[i]);
  }
  if (callers.size() == 1) return absl::OkStatus();
  // The calls that the fewest ranks made are listed first.
  std::vector<std::pair<std::string, std::vector<uint32_t>>> calls(
      callers.begin(), callers.end());
  std::ranges::sort(calls, {}, [](const auto& call) {
    return std::pair(call.second.size(), call.second.front());
  });
  const bool cut = calls.size() > kMostCallsListed;
  if (cut) calls.erase(calls.begin() + kMostCallsListed - 1, calls.end() - 1);
  const auto describe = [](std::string* out, const auto& call) {
    absl::StrAppend(out, Name(call.second), " called ", call.first);
  };
  return absl::FailedPreconditionError(absl::StrCat(
      "The ranks disagree: ", absl::StrJoin(calls, "; ", describe),
      cut ? "; and more" : "", ". Every rank must make the same calls."));
}

absl::Status CompareCounts(const std::vector<Claim>& claims, const Team& team) {
  const auto compare = [&](int from, int to) {
    const auto count = [](const Counts& counts, int peer) {
      return counts.contains(peer) ? counts.at(peer) : 0;
    };
    const uint64_t sent = count(claims[from].sends, to);
    const uint64_t expected = count(claims[to].receives, from);
    if (sent == expected) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrFormat(
        "The ranks disagree: in %s, rank %d sends %d elements to rank %d, "
        "which expects %d.",
        claims[from].text, team.ranks()[from], sent, team.ranks()[to],
        expected));
  };
  for (int i = 0; i < team.size(); ++i) {
    for (const auto& send : claims[i].sends) {
      RETURN_IF_ERROR(compare(i, send.first));
    }
    for (const auto& receive : claims[i].receives) {
      RETURN_IF_ERROR(compare(receive.first, i));
    }
  }
  return absl::OkStatus();
}

}  // namespace

uint64_t Fingerprint(const Claim& claim, const Team& team) {
  const uint64_t self = team.own_position();
  if (!claim.refusal.empty()) return StableHash(std::array{self});
  uint64_t sum = StableHash(claim.text);
  if (self == 0) sum -= sum * team.size();
  const auto transfer = [](uint64_t from, uint64_t to, uint64_t count) {
    return count == 0 ? 0 : StableHash(std::array{from, to, count});
  };
  for (const auto& [to, count] : claim.sends) sum += transfer(self, to, count);
  for (const auto& [from, count] : claim.receives) {
    sum -= transfer(from, self, count);
  }
  return sum;
}

std::string Serialize(const Claim& claim) {
  return absl::StrJoin(
      {claim.text, Join(claim.sends), Join(claim.receives), claim.refusal},
      "\n");
}

absl::Status Compare(const std::vector<std::string>& claims, const Team& team) {
  std::vector<Claim> parsed;
  for (const std::string& claim : claims) {
    parsed.push_back(Parse(claim, team.size()));
    if (parsed.back().refusal.empty()) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("On rank %d: %s", team.ranks()[parsed.size() - 1],
                        parsed.back().refusal));
  }
  RETURN_IF_ERROR(CompareTexts(parsed, team));
  return CompareCounts(parsed, team);
}

}  // namespace muster::worker
