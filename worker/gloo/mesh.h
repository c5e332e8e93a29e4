#ifndef WORKER_GLOO_MESH_H_
#define WORKER_GLOO_MESH_H_

#include <gloo/context.h>

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "worker/core/job.h"
#include "worker/gloo/transport.h"

namespace muster::worker {

// The error of a member whose deadline has passed while it waited for another.
absl::Status StillWaiting(const GroupMembers& members, int position,
                          const Deadline& deadline);

// A Gloo context with TCP connections between the members. It listens on
// $GLOO_SOCKET_IFNAME, or else on the address that the agent gave.
class Mesh : public gloo::Context {
 public:
  // A tree has only the connections that Tree uses.
  enum class Shape { kFull, kTree };

  // All members of a group of two or more call this together.
  static absl::StatusOr<std::shared_ptr<Mesh>> Connect(
      Job& job, const GroupMembers& members, Shape shape, const Call& call);

  // Runs Gloo calls on this context. After an error the mesh is unusable.
  absl::Status Run(const Call& call, absl::FunctionRef<absl::Status()> steps);

 private:
  // By position, and all of one length.
  using Addresses = std::vector<std::vector<char>>;

  Mesh(const GroupMembers& members,
       std::shared_ptr<gloo::transport::Device> device);
  absl::Status ConnectPairs(Job& job, const std::string& prefix, Shape shape,
                            const Call& call);
  // Takes this member's address for each other one, and returns theirs for it.
  Addresses TradeAddresses(Addresses addresses, size_t length);

  const GroupMembers& members_;
  const std::shared_ptr<WatchedTransport> transport_;
};

}  // namespace muster::worker

#endif  // WORKER_GLOO_MESH_H_
