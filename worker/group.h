#ifndef WORKER_GROUP_H_
#define WORKER_GROUP_H_

#include <initializer_list>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "muster/muster.h"
#include "worker/core/backend.h"
#include "worker/core/job.h"

namespace muster::worker {

// The collectives of muster.h over all ranks of a job: checks their arguments,
// and connects each back end at its first use. One thread uses it at a time.
//
// A bad argument is refused before anything is sent. Any other error leaves the
// ranks out of step, so that back end disconnects and repeats the error.
class Group {
 public:
  explicit Group(Job& job) : job_(job) {}

  absl::Status Barrier(const Call& call);
  absl::Status AllReduce(const muster_buffer* input,
                         const muster_buffer* output, muster_op op,
                         const Call& call);
  absl::Status Broadcast(const muster_buffer* buffer, int src,
                         const Call& call);
  absl::Status Scatter(const muster_buffer* input, const muster_buffer* output,
                       int src, const Call& call);
  // The result is from malloc.
  absl::StatusOr<muster_bytes> ScatterObject(const muster_bytes* objects,
                                             size_t count, int src,
                                             muster_memory via,
                                             const Call& call);

  // Disconnects in good order. Destruction alone waits for no other rank.
  void Close(const Deadline& deadline);

  bool gpu_connected() const { return gpu_.backend != nullptr; }

 private:
  struct Link {
    std::unique_ptr<Backend> backend;
    absl::Status broken;
  };

  absl::Status CheckSource(int src) const;

  // Runs `work` on the back end for `memory`, where `buffers` must lie.
  absl::Status Use(muster_memory memory,
                   std::initializer_list<ConstBytes> buffers, const Call& call,
                   absl::FunctionRef<absl::Status(Backend&)> work);

  int rank() const { return job_.placement().rank; }
  int size() const { return job_.placement().world_size; }

  Job& job_;
  Link host_;
  Link gpu_;
};

}  // namespace muster::worker

#endif  // WORKER_GROUP_H_
