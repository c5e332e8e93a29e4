#ifndef WORKER_NCCL_HOST_STAGING_H_
#define WORKER_NCCL_HOST_STAGING_H_

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/core/backend.h"
#include "worker/nccl/communicator.h"

namespace muster::worker {

// Carries host memory through pinned and GPU buffers. Broadcast and Exchange go
// in rounds, which bounds those buffers; the other two are for small data. Two
// sets of buffers take turns, so one round's copies overlap another's transfer.
class HostStaging : public BasicCollectives {
 public:
  HostStaging(Communicator& comm, BasicCollectives& on_gpu)
      : comm_(comm), on_gpu_(on_gpu) {}

  absl::Status AllReduce(ConstBytes input, Bytes output,
                         Reduction reduction) override;
  absl::Status Broadcast(Bytes bytes, int root) override;
  absl::Status AllGather(Bytes all) override;
  absl::Status Exchange(std::span<const Send> sends,
                        std::span<const Receive> receives) override;

 private:
  // Inputs and outputs each lie end to end in the buffers, from their offsets.
  struct Round {
    size_t size() const;

    std::vector<ConstBytes> inputs;
    size_t input_offset = 0;
    std::vector<Bytes> outputs;
    size_t output_offset = 0;
    std::function<absl::Status(Bytes on_gpu)> transfer;
  };
  struct Stage {
    Gpu* copier = nullptr;
    Bytes pinned;
    Bytes device;
  };

  // No round is larger than the one before it.
  absl::Status Carry(const std::vector<Round>& rounds);
  absl::StatusOr<Stage> Reserve(size_t index, size_t size);
  absl::Status Begin(const Round& round, const Stage& stage);
  absl::Status End(const Round& round, const Stage& stage);

  Communicator& comm_;
  BasicCollectives& on_gpu_;
};

}  // namespace muster::worker

#endif  // WORKER_NCCL_HOST_STAGING_H_
