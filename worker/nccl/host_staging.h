#ifndef WORKER_NCCL_HOST_STAGING_H_
#define WORKER_NCCL_HOST_STAGING_H_

#include <cstddef>
#include <span>

#include "absl/status/statusor.h"
#include "worker/core/backend.h"
#include "worker/nccl/communicator.h"

namespace muster::worker {

// Carries host memory through pinned and GPU buffers. Broadcast and Exchange go
// in rounds, which bounds those buffers; the other two are for small data.
class HostStaging : public Carrier {
 public:
  HostStaging(Communicator& comm, Carrier& on_gpu)
      : comm_(comm), on_gpu_(on_gpu) {}

  absl::Status AllReduce(ConstBytes input, Bytes output,
                         Reduction reduction) override;
  absl::Status Broadcast(Bytes bytes, int root) override;
  absl::Status AllGather(Bytes all) override;
  absl::Status Exchange(std::span<const Send> sends,
                        std::span<const Receive> receives) override;

 private:
  // The same stretch of both buffers.
  struct Stage {
    Stage Part(size_t offset, size_t size) const {
      return {pinned.subspan(offset, size), device.subspan(offset, size)};
    }

    Bytes pinned;
    Bytes device;
  };

  absl::StatusOr<Stage> Reserve(size_t size);
  absl::Status Upload(ConstBytes from, const Stage& stage);
  // Waits for the stream.
  absl::Status Download(const Stage& stage);
  absl::Status ExchangeRound(std::span<Send> sends,
                             std::span<const Receive> receives);

  Communicator& comm_;
  Carrier& on_gpu_;
};

}  // namespace muster::worker

#endif  // WORKER_NCCL_HOST_STAGING_H_
