#include "launcher/core/daemon/saved_job.h"

#include <cstdint>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/host_list.h"
#include "launcher/core/rank_list.h"

namespace muster {
namespace {

// "2-4,7, and 950 more" gives "2-4,7" and 950.
std::pair<std::string, uint32_t> SplitOffCount(const std::string& text) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(text, absl::MaxSplits(", and ", 1));
  uint32_t omitted = 0;
  if (absl::SimpleAtoi(absl::StripSuffix(parts.second, " more"), &omitted)) {
    return {parts.first, omitted};
  }
  return {text, 0};
}

proto::RankList FromText(const std::string& text) {
  const auto [shown, omitted] = SplitOffCount(text);
  proto::RankList list = ToRankList(ExpandNumbers(shown));
  list.set_omitted(list.omitted() + omitted);
  return list;
}

void Convert(const std::string& ranks, proto::RankSet& set) {
  if (ranks.empty() || set.has_ranks()) return;
  *set.mutable_ranks() = FromText(ranks);
  const auto [hosts, omitted] = SplitOffCount(set.hosts());
  set.set_hosts(hosts);
  set.set_omitted_hosts(omitted);
}

}  // namespace

bool ParseSavedJob(const std::string& bytes, proto::SavedJob& job) {
  proto::SavedJobWithTextLists texts;
  if (!job.ParseFromString(bytes) || !texts.ParseFromString(bytes))
    return false;
  if (!job.conclusion().has_verdict()) return true;
  const auto& lists = texts.conclusion().verdict();
  proto::Verdict& verdict = *job.mutable_conclusion()->mutable_verdict();
  if (verdict.has_failed_after())
    Convert(lists.failed_after().ranks(), *verdict.mutable_failed_after());
  if (verdict.has_stopped())
    Convert(lists.stopped().ranks(), *verdict.mutable_stopped());
  for (int i = 0; i < verdict.stacks_size(); ++i) {
    if (verdict.stacks(i).has_ranks()) continue;
    *verdict.mutable_stacks(i)->mutable_ranks() =
        FromText(lists.stacks(i).ranks());
  }
  return true;
}

}  // namespace muster
