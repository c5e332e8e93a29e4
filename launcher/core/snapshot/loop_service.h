#ifndef LAUNCHER_CORE_SNAPSHOT_LOOP_SERVICE_H_
#define LAUNCHER_CORE_SNAPSHOT_LOOP_SERVICE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "launcher/core/meeting/rank_layout.h"
#include "launcher/core/snapshot/choice.h"
#include "proto/snapshot.pb.h"

namespace muster {

// What the loops of a job have in common, over its generations.
struct LoopHistory {
  absl::Time began = absl::InfiniteFuture();
  // When the last checkpoint was begun, or else the first loop.
  absl::Time checkpoint_at = absl::InfiniteFuture();
  uint32_t failures = 0;  // since `began`
  // Of the last snapshot; 0 before the first.
  int64_t pause_ns = 0;
  uint64_t steps_to_next = 0;
};

// The master's side of the loops of one generation. Pure.
//
// It chooses the state to resume from (loop_service_start.cc). Each snapshot is
// then planned, taken by all ranks (whole), and copied to the partners
// (settled). Only then is the next planned, so a step sends no message.
class LoopService {
 public:
  struct Surroundings {
    std::vector<std::string> addresses;  // by node rank
    uint64_t seed = 0;  // differs between any two generations of any jobs
    LoopHistory& history;
    std::function<void(uint64_t node, const proto::LoopDirection&)> send;
    std::function<void(const std::string&)> notify;
  };

  // `layout` must outlive the service.
  LoopService(const RankLayout& layout, Surroundings surroundings)
      : layout_(layout), around_(std::move(surroundings)) {}

  void OnReport(size_t node_rank, const proto::LoopReport& report,
                absl::Time now);
  // None of its workers is left.
  void OnNodeGone(size_t node_rank, bool succeeded);

 private:
  enum Condition { kReported, kOpened, kTask, kTaken, kWritten, kHolds, kRuns };

  // What the reports of this loop have shown so far.
  struct Seen {
    uint64_t missed = 0;
    uint64_t taken = 0;
    absl::Time first_taken_at;
    uint64_t furthest = 0;
    uint64_t first_end = std::numeric_limits<uint64_t>::max();
    uint64_t last_end = 0;
    bool wants_stop = false;
    bool adopted_plan = false;
  };

  // Whether all reports meet it. Each node is asked until it does and no more,
  // so that a report costs the same in a job of any size.
  bool All(Condition condition,
           absl::FunctionRef<bool(const proto::LoopReport&)> holds);
  void BeginLoop(uint32_t loop);
  void Note(size_t node_rank, absl::Time now);
  void End(proto::LoopPlan::Phase phase, const std::string& error = "");
  void EndForGoneNode();
  void BeginTask(proto::LoopPlan::Task task);
  bool TaskIsDone();
  // "gpu17: PROBLEM" for the first node that has one, or empty.
  std::string FirstProblem(const std::string& (proto::LoopReport::*problem)()
                               const) const;
  bool SawCheckpoint() const;
  void WarnOnce(const char* kind, const std::string& warning);
  void Publish();
  void Direct(size_t first, size_t end) const;

  // loop_service_start.cc
  bool AdvanceStart();
  std::string Disagreement() const;
  void Choose();
  void FinishRestoreTask();
  void Run();

  // loop_service_run.cc. Each returns whether the plan has changed.
  bool BringForward(const proto::LoopStatus& before,
                    const proto::LoopStatus& status);
  bool AdvanceSnapshot(absl::Time now);
  bool AdvanceStop();
  bool AdvanceWrite(absl::Time now);
  bool AdvanceEnd();
  void Resolve(uint64_t step, absl::Duration latency, absl::Time now);
  // Whether the loop's last snapshot is settled, or given up.
  bool IsAtEnd() const;

  const RankLayout& layout_;
  const Surroundings around_;
  std::optional<std::pair<size_t, bool>> gone_;  // as given to OnNodeGone
  std::set<std::string> warned_;

  // Of the present loop.
  proto::LoopPlan plan_;
  LoopReports reports_;
  Seen seen_;
  std::array<size_t, kRuns + 1> satisfied_ = {};  // nodes, by Condition
  std::string damage_;                            // of the first checkpoint
  absl::Duration notice_;  // how far ahead a snapshot is planned, at least
};

}  // namespace muster

#endif  // LAUNCHER_CORE_SNAPSHOT_LOOP_SERVICE_H_
