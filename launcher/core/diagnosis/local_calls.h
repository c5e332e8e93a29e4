// The agent's half of a diagnosis: keeps what one node's workers have said of
// their collectives, and sums it up for the master.
#ifndef LAUNCHER_CORE_DIAGNOSIS_LOCAL_CALLS_H_
#define LAUNCHER_CORE_DIAGNOSIS_LOCAL_CALLS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "launcher/core/alarm.h"
#include "launcher/core/diagnosis/call_sample.h"
#include "launcher/core/diagnosis/wait_meter.h"
#include "proto/control.pb.h"

namespace muster {

class LocalCalls {
 public:
  LocalCalls(const proto::Start& start, uint32_t workers);

  void OnSample(uint32_t local_rank, CallSample sample, absl::Time now);
  void OnExit(uint32_t local_rank, const proto::Failure& failure);
  // What it does from now on is no evidence of the cause.
  void OnSignalled(uint32_t local_rank);

  // Returns a summary of the running workers, if a new one is due.
  std::optional<proto::CallSummary> Summarize(absl::Time now, Alarm& alarm);
  // Where each worker stood when it failed, ended or was signalled.
  proto::CallSummary LastCalls() const;

  // Whether every worker that can has given its exact calls since then.
  bool AllAnswered(absl::Time since) const;
  // Whether it has told of any collective or transfer.
  bool HasReported(uint32_t local_rank) const;
  // When a call of its last began or ended.
  absl::Time LastProgress(uint32_t local_rank) const;
  // Whether it waits for other ranks, or may.
  bool Waits(uint32_t local_rank, absl::Time now) const;
  // Whether it is stuck in a call that needs one of `gone`, which ascend, so
  // that no handler for a signal sent at that time can be at work.
  bool IsBlockedBy(uint32_t local_rank, const std::vector<uint32_t>& gone,
                   absl::Time signalled_at) const;

 private:
  using Rank = proto::CallSummary::Rank;

  struct Record {
    CallSample sample;
    absl::Time at;
  };
  // A worker may use both PyTorch and the library.
  using Records = std::map<CallSample::Source, Record>;

  struct Worker {
    Records records;
    std::optional<Records> when_signalled;
    WaitMeter meter;
    std::optional<int> exit_status;
    bool complained = false;  // it failed with a complaint about a peer
    uint32_t pause = 0;
    std::optional<absl::Duration> idle_for;  // when `pause` was first reported
  };

  Rank::State StateOf(const Worker& worker, absl::Time now) const;
  static void AddRecords(const Records& records, size_t ended_calls,
                         const WaitMeter& meter, Rank& rank,
                         proto::CallSummary& summary);

  const uint32_t first_rank_;
  const uint32_t world_size_;
  // Grows with the job, so that the master's load does not.
  const absl::Duration interval_;
  std::vector<Worker> workers_;
  absl::Time next_summary_ = absl::InfinitePast();
  absl::Time due_at_ = absl::InfiniteFuture();
};

}  // namespace muster

#endif  // LAUNCHER_CORE_DIAGNOSIS_LOCAL_CALLS_H_
