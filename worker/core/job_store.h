#ifndef WORKER_CORE_JOB_STORE_H_
#define WORKER_CORE_JOB_STORE_H_

#include <utility>

#include "common/key_client.h"
#include "common/status_macros.h"
#include "proto/worker.pb.h"
#include "worker/core/job.h"

namespace muster::worker {

// The job's store, for the length of one call.
class JobStore : public KeyClient {
 public:
  JobStore(Job& job, const Call& call) : job_(job), call_(call) {}

 private:
  absl::StatusOr<proto::StoreReply> Ask(proto::StoreRequest request) override {
    proto::WorkerRequest collectives;
    *collectives.mutable_store() = std::move(request);
    ASSIGN_OR_RETURN(proto::WorkerReply reply,
                     job_.Request(std::move(collectives), call_));
    return std::move(*reply.mutable_store());
  }
  bool DeadlinePassed() const override { return call_.deadline.Passed(); }

  Job& job_;
  const Call& call_;
};

}  // namespace muster::worker

#endif  // WORKER_CORE_JOB_STORE_H_
