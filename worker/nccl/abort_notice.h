#ifndef WORKER_NCCL_ABORT_NOTICE_H_
#define WORKER_NCCL_ABORT_NOTICE_H_

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "worker/core/job.h"
#include "worker/core/work.h"

namespace muster::worker {

// Tells a communicator's ranks that one of them is about to abort it.
//
// An aborted kernel stops waiting, but still sends what it has. Its peers'
// calls can then end without any error from NCCL, and with wrong data. So a
// rank first gives notice, through the job's store, and no call counts as a
// success after one has come. The job's failure is such a notice too.
class AbortNotice {
 public:
  // `id` is one of the communicator's NCCL ids. `job` must outlive this.
  AbortNotice(Job& job, const std::string& id);
  AbortNotice(const AbortNotice&) = delete;
  AbortNotice& operator=(const AbortNotice&) = delete;
  ~AbortNotice();

  // OK until a notice has come.
  absl::Status status() const;

  bool job_goes_on() const { return job_.failure().status().ok(); }

  // Returns once the others should have it.
  void Give(const absl::Status& cause);

 private:
  absl::Status Listen(const Call& call);

  Job& job_;
  const std::string key_;
  Failure received_;
  std::shared_ptr<Work> listening_;
};

}  // namespace muster::worker

#endif  // WORKER_NCCL_ABORT_NOTICE_H_
