#include "worker/nccl/backend.h"

#include <utility>

#include "common/status_macros.h"
#include "worker/nccl/communicator.h"
#include "worker/nccl/host_staging.h"

namespace muster::worker {
namespace {

nccl::DataType ToNccl(muster_dtype dtype) {
  switch (dtype) {
    case MUSTER_FLOAT16:
      return nccl::DataType::kFloat16;
    case MUSTER_BFLOAT16:
      return nccl::DataType::kBfloat16;
    case MUSTER_FLOAT32:
      return nccl::DataType::kFloat32;
    case MUSTER_FLOAT64:
      return nccl::DataType::kFloat64;
    case MUSTER_INT8:
      return nccl::DataType::kInt8;
    case MUSTER_INT32:
      return nccl::DataType::kInt32;
    case MUSTER_INT64:
      return nccl::DataType::kInt64;
    case MUSTER_UINT8:
    case MUSTER_BOOL:
      break;
  }
  return nccl::DataType::kUint8;
}

nccl::RedOp ToNccl(muster_op op) {
  switch (op) {
    case MUSTER_AVERAGE:
      return nccl::RedOp::kAvg;
    case MUSTER_PRODUCT:
      return nccl::RedOp::kProd;
    case MUSTER_MIN:
      return nccl::RedOp::kMin;
    case MUSTER_MAX:
      return nccl::RedOp::kMax;
    case MUSTER_SUM:
      break;
  }
  return nccl::RedOp::kSum;
}

bool Failed(nccl::Result result) {
  return result != nccl::Result::kSuccess &&
         result != nccl::Result::kInProgress;
}

constexpr nccl::DataType kByte = nccl::DataType::kUint8;

class NcclBackend : public Backend {
 public:
  explicit NcclBackend(std::shared_ptr<Communicator> comm)
      : comm_(std::move(comm)), staging_(*comm_, *this) {}

  absl::Status Run(const Call& call,
                   absl::FunctionRef<absl::Status()> steps) override {
    return comm_->Run(call, steps);
  }

  absl::Status CheckMemory(ConstBytes bytes) override {
    return gpu().CheckMemory(bytes);
  }

  absl::Status AllReduce(ConstBytes input, Bytes output,
                         Reduction reduction) override {
    if (input.empty()) return absl::OkStatus();
    return Launch("start the all-reduce", Flow::kMutual, [&](nccl::Comm comm) {
      return nccl().all_reduce(input.data(), output.data(),
                               input.size() / ElementSize(reduction.dtype),
                               ToNccl(reduction.dtype), ToNccl(reduction.op),
                               comm, gpu().stream());
    });
  }

  absl::Status Reduce(ConstBytes input, Bytes output, Reduction reduction,
                      int root) override {
    if (input.empty()) return absl::OkStatus();
    return Launch("start the reduce", Flow::kOneWay, [&](nccl::Comm comm) {
      return nccl().reduce(input.data(), output.data(),
                           input.size() / ElementSize(reduction.dtype),
                           ToNccl(reduction.dtype), ToNccl(reduction.op), root,
                           comm, gpu().stream());
    });
  }

  absl::Status ReduceScatter(ConstBytes input, Bytes output,
                             Reduction reduction) override {
    if (input.empty()) return absl::OkStatus();
    return Launch("start the reduce-scatter", Flow::kMutual,
                  [&](nccl::Comm comm) {
                    return nccl().reduce_scatter(
                        input.data(), output.data(),
                        output.size() / ElementSize(reduction.dtype),
                        ToNccl(reduction.dtype), ToNccl(reduction.op), comm,
                        gpu().stream());
                  });
  }

  absl::Status Broadcast(Bytes bytes, int root) override {
    if (bytes.empty()) return absl::OkStatus();
    return Launch("start the broadcast", Flow::kOneWay, [&](nccl::Comm comm) {
      return nccl().broadcast(bytes.data(), bytes.data(), bytes.size(), kByte,
                              root, comm, gpu().stream());
    });
  }

  absl::Status AllGather(Bytes all) override {
    if (all.empty()) return absl::OkStatus();
    const size_t part = all.size() / comm_->members().size();
    return Launch("start the all-gather", Flow::kMutual, [&](nccl::Comm comm) {
      return nccl().all_gather(&all[part * comm_->members().own_position()],
                               all.data(), part, kByte, comm, gpu().stream());
    });
  }

  absl::Status Exchange(std::span<const Send> sends,
                        std::span<const Receive> receives) override {
    if (sends.empty() && receives.empty()) return absl::OkStatus();
    const Flow flow = sends.empty() ? Flow::kInward : Flow::kOneWay;
    return Launch("start the transfers", flow, [&](nccl::Comm comm) {
      nccl::Result result = nccl().group_start();
      if (Failed(result)) return result;
      const auto add = [&](auto* function, const auto& transfers) {
        for (const auto& [peer, bytes] : transfers) {
          if (bytes.empty() || Failed(result)) continue;
          result = function(bytes.data(), bytes.size(), kByte, peer, comm,
                            gpu().stream());
        }
      };
      add(nccl().send, sends);
      add(nccl().recv, receives);
      const nccl::Result ended = nccl().group_end();  // also after an error
      return Failed(result) ? result : ended;
    });
  }

  // The stream orders this use after earlier ones. But growing frees the old
  // memory, which the stream does not order, so it must be idle first.
  absl::StatusOr<Bytes> Scratch(size_t size) override {
    if (const size_t kept = gpu().device_scratch_size();
        kept > 0 && size > kept) {
      RETURN_IF_ERROR(comm_->Finish(gpu()));
    }
    return gpu().DeviceScratch(size);
  }

  absl::Status Copy(ConstBytes from, Bytes to) override {
    constexpr auto kKind = cuda::MemcpyKind::kDeviceToDevice;
    if (from.data() == to.data()) return absl::OkStatus();
    RETURN_IF_ERROR(comm_->LimitQueuedSteps());
    if (!Overlap(from, to)) return gpu().Copy(from, to, kKind);
    ASSIGN_OR_RETURN(const Bytes scratch, Scratch(from.size()));
    RETURN_IF_ERROR(gpu().Copy(from, scratch, kKind));
    return gpu().Copy(scratch, to, kKind);
  }

  BasicCollectives& for_host() override { return staging_; }

  std::shared_ptr<Work> Close(const Call& call) override {
    return comm_->Close(call);
  }

 private:
  enum class Flow {
    // The call ends here only after every member has begun it, and so has ended
    // all its earlier calls.
    kMutual,
    // The call may end here while its data is still in a local buffer.
    kOneWay,
    kInward,
  };

  absl::Status Launch(const char* action, Flow flow, Handle::Steps steps) {
    if (flow != Flow::kInward) comm_->set_may_hold_data(flow == Flow::kOneWay);
    return comm_->Launch(action, steps);
  }

  const NcclLibrary& nccl() { return comm_->nccl(); }
  Gpu& gpu() { return comm_->gpu(); }

  const std::shared_ptr<Communicator> comm_;
  HostStaging staging_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> ConnectNccl(
    Job& job, const GroupMembers& members, const Call& call) {
  ASSIGN_OR_RETURN(auto comm, Communicator::Connect(job, members, call));
  return std::make_unique<NcclBackend>(std::move(comm));
}

}  // namespace muster::worker
