#ifndef WORKER_COLLECTIVES_BACKGROUND_CHECK_H_
#define WORKER_COLLECTIVES_BACKGROUND_CHECK_H_

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/status.h"
#include "worker/collectives/call_signature.h"
#include "worker/core/job.h"
#include "worker/core/work.h"

namespace muster::worker {

// Compares all members' call signatures through the master, in the meeting that
// `meeting` names.
absl::Status CompareAtMaster(Job& job, const GroupMembers& members,
                             const CallSignature& signature,
                             const std::string& meeting, const Call& call);

// Checks that a group's ranks make the same calls on the GPU, without delaying
// those calls. The ranks compare among themselves, since a large job's calls
// would swamp the master.
//
// Wrong data may be in use by the time of a disagreement, so that fails the job
// and ends this process. Thread-safe.
class BackgroundCheck {
 public:
  // All members of a group of two or more make one at the same call.
  BackgroundCheck(Job& job, GroupMembers members);
  BackgroundCheck(const BackgroundCheck&) = delete;
  BackgroundCheck& operator=(const BackgroundCheck&) = delete;
  ~BackgroundCheck();

  void Add(CallSignature signature, uint64_t fingerprint);

  // Call it after the last Add. The work ends when all calls have been
  // compared, or a member has gone.
  std::shared_ptr<Work> Finish();

  // Whether any check in this process has found that the ranks' calls differ.
  static bool HasFailed();
  [[noreturn]] static void EndProcess();

 private:
  struct Entry {
    CallSignature signature;
    uint64_t fingerprint = 0;
  };

  absl::Status Run(const Call& call);
  // Returns how many calls are ready to be compared, or zero when the check
  // should end.
  uint64_t AwaitCalls(Clock::time_point not_before, const Call& call);
  absl::Status Fail(const CallSignature& signature, const Call& call);

  Job& job_;
  const GroupMembers members_;
  std::shared_ptr<Work> work_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Entry> entries_;
  bool finishing_ = false;
  bool ended_ = false;
};

}  // namespace muster::worker

#endif  // WORKER_COLLECTIVES_BACKGROUND_CHECK_H_
