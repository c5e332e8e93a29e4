#ifndef WORKER_GLOO_MESH_H_
#define WORKER_GLOO_MESH_H_

#include <gloo/context.h>

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "worker/core/job.h"
#include "worker/gloo/transport.h"

namespace muster::worker {

// A Gloo context with a TCP connection to every other rank. It listens on
// $GLOO_SOCKET_IFNAME, or else on the address that the agent gave.
class Mesh : public gloo::Context {
 public:
  // All ranks of a job of two or more call this together.
  static absl::StatusOr<std::shared_ptr<Mesh>> Connect(
      Job& job, const Deadline& deadline);

  // Runs Gloo calls on this context. They end at the deadline or when the job
  // fails; the mesh is then unusable.
  absl::Status Run(const Deadline& deadline, const std::function<void()>& work);

 private:
  Mesh(Job& job, std::shared_ptr<gloo::transport::Device> device);
  absl::Status ConnectPairs(const std::string& prefix,
                            const Deadline& deadline);

  Job& job_;
  const std::shared_ptr<WatchedTransport> transport_;
  const Failure::Listener listener_;
};

}  // namespace muster::worker

#endif  // WORKER_GLOO_MESH_H_
