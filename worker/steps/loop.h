#ifndef WORKER_STEPS_LOOP_H_
#define WORKER_STEPS_LOOP_H_

#include <sys/mman.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/snapshot/rules.h"
#include "common/snapshot/step_cursor.h"
#include "muster/muster.h"
#include "worker/steps/loop_link.h"
#include "worker/steps/mapping.h"
#include "worker/steps/saved_state.h"

namespace muster::worker {

// One rank's loop. muster/steps.h has the contract of each call; where that
// says MUSTER_PENDING, these return nullopt.
class Loop : private LoopListener {
 public:
  static absl::StatusOr<std::unique_ptr<Loop>> Open(LoopSettings settings);
  ~Loop() override;

  absl::StatusOr<std::optional<muster_loop_start>> Await(
      Clock::time_point until);
  // Null before Await has succeeded, after the first advance, and for a fresh
  // start.
  SavedState* saved() { return saved_.get(); }

  absl::StatusOr<std::optional<muster_loop_action>> Advance(
      int64_t done, bool last, Clock::time_point until);
  absl::StatusOr<void*> Reserve(const std::string& name, size_t size);
  absl::Status Commit();

 private:
  explicit Loop(LoopSettings settings) : settings_(std::move(settings)) {}

  void OnStart(const proto::LoopReply::Start& start) override;
  void OnPlan(const proto::LoopPlan& plan) override;
  void OnFailure(const absl::Status& failure) override;
  void OnSignal() override;
  uint64_t Boundary() override;

  absl::Status OpenSaved(const proto::LoopPlan& plan);
  // Returns whether the link had news. It may return before `until`.
  bool Wait(std::unique_lock<std::mutex>& lock, Clock::time_point until);
  void SendStatus();
  void Beat();
  void WarnIfUnprotected();

  const LoopSettings settings_;

  // Only for the caller's thread.
  std::optional<Deadline> deadline_;  // of the wait that is under way
  bool timed_out_ = false;  // and deadline_ is that of a last, short wait
  bool started_ = false;
  std::unique_ptr<SavedState> saved_;
  Mappings buffers_{PROT_READ | PROT_WRITE, 4 * kMaxParts};
  // While a snapshot is being taken. Time spent in Reserve does not count as
  // its pause, since buffers are slow only when they are new.
  std::optional<Clock::time_point> pause_began_;
  std::set<std::string> reserved_;
  Clock::time_point next_beat_;
  std::optional<Clock::time_point> warn_at_;

  std::mutex mutex_;
  std::condition_variable changed_;
  proto::LoopReply::Start start_;
  std::optional<StepCursor> cursor_;
  absl::Status failure_;
  std::string status_sent_;
  Clock::time_point signalled_at_ = Clock::time_point::max();

  // Last, since its thread uses all of the above.
  std::unique_ptr<LoopLink> link_;
};

}  // namespace muster::worker

#endif  // WORKER_STEPS_LOOP_H_
