#ifndef WORKER_COLLECTIVES_BACKGROUND_CHECK_H_
#define WORKER_COLLECTIVES_BACKGROUND_CHECK_H_

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/status.h"
#include "worker/collectives/claim.h"
#include "worker/core/job.h"
#include "worker/core/work.h"

namespace muster::worker {

// Compares all members' claims in a meeting of that name.
absl::Status CompareAtMaster(Job& job, const Team& team, const Claim& claim,
                             const std::string& meeting, const Call& call);

// Compares a team's calls on the GPU, without holding them up. The ranks do so
// among themselves, since a large job's calls would swamp the master.
//
// Wrong data may be in use by the time of a disagreement, so that fails the job
// and ends this process. Thread-safe.
class BackgroundCheck {
 public:
  // All members of a team of two or more make one at the same call.
  BackgroundCheck(Job& job, Team team);
  BackgroundCheck(const BackgroundCheck&) = delete;
  BackgroundCheck& operator=(const BackgroundCheck&) = delete;
  ~BackgroundCheck();

  void Add(Claim claim, uint64_t fingerprint);

  // After the last call. The work ends when all have been compared, or a member
  // has gone.
  std::shared_ptr<Work> Finish();

  // Whether any check of this process has found ranks at odds.
  static bool HasFailed();
  [[noreturn]] static void EndProcess();

 private:
  struct Entry {
    Claim claim;
    uint64_t fingerprint = 0;
  };

  absl::Status Run(const Call& call);
  // How many calls wait. Zero when it is time to end.
  uint64_t AwaitCalls(Clock::time_point not_before, const Call& call);
  absl::Status Fail(const Claim& claim, const Call& call);

  Job& job_;
  const Team team_;
  std::shared_ptr<Work> work_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Entry> entries_;
  bool finishing_ = false;
  bool ended_ = false;
};

}  // namespace muster::worker

#endif  // WORKER_COLLECTIVES_BACKGROUND_CHECK_H_
