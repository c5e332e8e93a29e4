#include "worker/collectives/call_signature.h"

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

Counts SplitCounts(absl::string_view text, int group_size) {
  Counts counts;
  for (const absl::string_view entry : absl::StrSplit(text, ',')) {
    const std::pair<absl::string_view, absl::string_view> parts =
        absl::StrSplit(entry, ':');
    int peer = 0;
    uint64_t count = 0;
    if (absl::SimpleAtoi(parts.first, &peer) && peer >= 0 &&
        peer < group_size && absl::SimpleAtoi(parts.second, &count)) {
      counts[peer] = count;
    }
  }
  return counts;
}

CallSignature Parse(const std::string& serialized, int group_size) {
  std::vector<std::string> fields =
      absl::StrSplit(serialized, absl::MaxSplits('\n', 3));
  fields.resize(4);
  return {.text = fields[0],
          .refusal = fields[3],
          .sends = SplitCounts(fields[1], group_size),
          .receives = SplitCounts(fields[2], group_size)};
}

std::string Name(const std::vector<uint32_t>& ranks) {
  return absl::StrCat(ranks.size() == 1 ? "rank " : "ranks ",
                      FoldNumbers(ranks));
}

absl::Status CompareTexts(const std::vector<CallSignature>& signatures,
                          const GroupMembers& members) {
  std::map<std::string, std::vector<uint32_t>> callers;
  for (int i = 0; i < members.size(); ++i) {
    callers[signatures[i].text].push_back(members.ranks()[i]);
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

absl::Status CompareCounts(const std::vector<CallSignature>& signatures,
                           const GroupMembers& members) {
  const auto compare = [&](int from, int to) {
    const auto count = [](const Counts& counts, int peer) {
      return counts.contains(peer) ? counts.at(peer) : 0;
    };
    const uint64_t sent = count(signatures[from].sends, to);
    const uint64_t expected = count(signatures[to].receives, from);
    if (sent == expected) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrFormat(
        "The ranks disagree: in %s, rank %d sends %d elements to rank %d, "
        "which expects %d.",
        signatures[from].text, members.ranks()[from], sent, members.ranks()[to],
        expected));
  };
  for (int i = 0; i < members.size(); ++i) {
    for (const auto& send : signatures[i].sends) {
      RETURN_IF_ERROR(compare(i, send.first));
    }
    for (const auto& receive : signatures[i].receives) {
      RETURN_IF_ERROR(compare(receive.first, i));
    }
  }
  return absl::OkStatus();
}

}  // namespace

uint64_t Fingerprint(const CallSignature& signature,
                     const GroupMembers& members) {
  const uint64_t self = members.own_position();
  if (!signature.refusal.empty()) return StableHash(std::array{self});
  uint64_t sum = StableHash(signature.text);
  if (self == 0) sum -= sum * members.size();
  const auto transfer = [](uint64_t from, uint64_t to, uint64_t count) {
    return count == 0 ? 0 : StableHash(std::array{from, to, count});
  };
  for (const auto& [to, count] : signature.sends)
    sum += transfer(self, to, count);
  for (const auto& [from, count] : signature.receives) {
    sum -= transfer(from, self, count);
  }
  return sum;
}

std::string Serialize(const CallSignature& signature) {
  return absl::StrJoin({signature.text, Join(signature.sends),
                        Join(signature.receives), signature.refusal},
                       "\n");
}

absl::Status Compare(const std::vector<std::string>& signatures,
                     const GroupMembers& members) {
  std::vector<CallSignature> parsed;
  for (const std::string& signature : signatures) {
    parsed.push_back(Parse(signature, members.size()));
    if (parsed.back().refusal.empty()) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("On rank %d: %s", members.ranks()[parsed.size() - 1],
                        parsed.back().refusal));
  }
  RETURN_IF_ERROR(CompareTexts(parsed, members));
  return CompareCounts(parsed, members);
}

}  // namespace muster::worker
