#include "launcher/core/daemon/admission.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_format.h"
#include "launcher/core/master/members.h"

namespace muster {
namespace {

constexpr uint32_t kMaxNodes = 65536;
constexpr size_t kMaxRulesBytes = 4096;
constexpr int64_t kShortestBeatUs = 1000;
constexpr int64_t kLongestTimeUs = int64_t{20} * 365 * 24 * 3600 * 1'000'000;
// For nodes to dial a restarted master and be answered.
constexpr int64_t kReturnTimeUs = 500'000;

bool HasUsableTimes(const proto::JobRules& rules) {
  const std::array times = {rules.max_restart_delay_us(),
                            rules.join_timeout_us(),
                            rules.last_call_us(),
                            rules.lease_us(),
                            rules.last_generation_lease_us(),
                            rules.heartbeat_interval_us()};
  return std::ranges::min(times) >= 0 &&
         std::ranges::max(times) <= kLongestTimeUs &&
         rules.heartbeat_interval_us() >= kShortestBeatUs;
}

}  // namespace

absl::StatusOr<proto::JobRules> RulesToRunBy(proto::JobRules asked,
                                             size_t most_key_bytes) {
  if (asked.static_ranks() || asked.job_id().empty() ||
      asked.job_id() == "none") {
    return absl::InvalidArgumentError(
        "the endpoint is a standing master, which tells jobs apart by their "
        "ids. Give --rdzv-backend c10d and an --rdzv-id.");
  }
  if (asked.failover()) {
    return absl::InvalidArgumentError(
        "the endpoint is a standing master, which no node can replace. Leave "
        "out --failover.");
  }
  if (asked.min_nodes() < 1 || asked.max_nodes() > kMaxNodes ||
      asked.node_multiple() < 1 || JobSize(asked.max_nodes(), asked) == 0 ||
      !HasUsableTimes(asked) || asked.ByteSizeLong() > kMaxRulesBytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the standing master cannot run a job with these settings. It takes up "
        "to %d nodes, heartbeats at least 1 ms apart, and an id of up to about "
        "%d bytes.",
        kMaxNodes, kMaxRulesBytes));
  }
  if (asked.kv_quota_bytes() > most_key_bytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the standing master gives a job's store at most %d MiB. Lower "
        "kv_quota_mb, or raise the master's --kv-quota-mb.",
        most_key_bytes >> 20));
  }
  if (asked.kv_quota_bytes() == 0) asked.set_kv_quota_bytes(most_key_bytes);
  // A standing master comes back by itself, and serves nodes from anywhere.
  asked.clear_no_replacements();
  // The master may be away for a whole lease, from just before a heartbeat.
  const int64_t extra = asked.heartbeat_interval_us() + kReturnTimeUs;
  asked.set_lease_us(asked.lease_us() + extra);
  asked.set_last_generation_lease_us(asked.last_generation_lease_us() + extra);
  return asked;
}

}  // namespace muster
