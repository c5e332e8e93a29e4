// Times the master's comparison of 98,304 generated ranks, in groups of 8
// within a node, groups across all nodes, and one of all. Prints a line of JSON
// for each kind of fault.
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "launcher/core/diagnosis/job_calls.h"
#include "launcher/core/diagnosis/local_calls.h"
#include "launcher/core/rank_list.h"

namespace muster {
namespace {

constexpr uint32_t kWorkers = 8;
constexpr uint32_t kNodes = 12288;
constexpr uint32_t kRanks = kWorkers * kNodes;
constexpr uint32_t kCulprit = 71234;
constexpr uint64_t kEndedCalls = 16;
constexpr uint32_t kWithinNode = 0;
constexpr uint32_t kAcrossNodes = 1;

void AddGroup(CallSample& sample, uint32_t first, uint32_t size,
              uint32_t step) {
  proto::CallSummary::Group& group = sample.groups.emplace_back().identity;
  group.set_name(absl::StrCat(first, "/", size));
  group.set_size(size);
  for (const uint32_t number : {first, size, step}) group.add_members(number);
}

void AddCall(CallSample& sample, uint32_t group, const char* size, bool ended) {
  proto::CallSummary::Call& call = sample.calls.emplace_back();
  call.set_group(group);
  call.set_number(++sample.groups[group].begun);
  call.set_operation("all_reduce");
  call.set_size(size);
  call.set_ended(ended);
}

CallSample SampleOf(const std::string& fault, uint32_t rank, uint64_t period) {
  CallSample sample{.steps = 100 * period};
  AddGroup(sample, rank / kWorkers * kWorkers, kWorkers, 1);
  AddGroup(sample, rank % kWorkers, kNodes, kWorkers);
  AddGroup(sample, 0, kRanks, 1);
  for (CallSample::Group& group : sample.groups) group.begun = sample.steps;
  if (fault == "slow") {
    sample.waited = static_cast<double>(period) * (rank == kCulprit ? 5 : 65);
    return sample;
  }
  sample.still = sample.blocked = absl::Seconds(2);
  for (uint64_t i = 0; i < kEndedCalls; ++i)
    AddCall(sample, i % 2, "4", /*ended=*/true);
  if (fault == "mismatch") {
    AddCall(sample, kAcrossNodes, rank == kCulprit ? "8" : "4",
            /*ended=*/false);
  } else if (rank != kCulprit) {
    const bool beside_it = rank / kWorkers == kCulprit / kWorkers;
    AddCall(sample, beside_it ? kWithinNode : kAcrossNodes, "4",
            /*ended=*/false);
  }
  return sample;
}

proto::CallSummary SummaryOf(const std::string& fault, uint32_t node) {
  proto::Start start;
  start.set_first_rank(node * kWorkers);
  start.set_world_size(kRanks);
  LocalCalls calls(start, kWorkers);
  absl::Time now = absl::UnixEpoch();
  for (uint64_t period = 0; period < (fault == "slow" ? 5 : 1); ++period) {
    now += absl::Minutes(1);
    for (uint32_t i = 0; i < kWorkers; ++i)
      calls.OnSample(i, SampleOf(fault, start.first_rank() + i, period), now);
  }
  Alarm alarm;
  return calls.Summarize(now, alarm).value_or(proto::CallSummary());
}

void Measure(const std::string& fault) {
  std::vector<proto::CallSummary> summaries;
  std::vector<std::string> hosts;
  for (uint32_t node = 0; node < kNodes; ++node) {
    summaries.push_back(SummaryOf(fault, node));
    hosts.push_back(absl::StrCat("gpu", node));
  }
  const absl::Time began = absl::Now();
  JobCalls job(kRanks);
  for (uint32_t node = 0; node < kNodes; ++node)
    job.AddNode(hosts[node], node * kWorkers, kWorkers, summaries[node]);
  const Wait wait = FindWait(job, absl::InfiniteDuration());
  const proto::SlowRanks slow = FindSlowRanks(job, {});
  const absl::Duration time = absl::Now() - began;
  const proto::RankSet& named =
      fault == "slow" ? slow.ranks() : wait.diagnosis.culprits();
  absl::PrintF(
      "{\"fault\": \"%s\", \"ranks\": %d, \"seconds\": %f, \"right\": %s, "
      "\"summary_bytes\": %d}\n",
      fault, kRanks, absl::ToDoubleSeconds(time),
      RanksIn(named.ranks()) == std::vector{kCulprit} ? "true" : "false",
      summaries.back().ByteSizeLong());
}

}  // namespace
}  // namespace muster

int main() {
  for (const char* fault : {"absent", "mismatch", "slow"})
    muster::Measure(fault);
}
