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

constexpr nccl::DataType kByte = nccl::DataType::kUint8;

class NcclBackend : public Backend {
 public:
  explicit NcclBackend(std::unique_ptr<Communicator> comm)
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
    return comm_->Launched(
        nccl().all_reduce(input.data(), output.data(),
                          input.size() / ElementSize(reduction.dtype),
                          ToNccl(reduction.dtype), ToNccl(reduction.op),
                          comm_->handle(), gpu().stream()),
        "start the all-reduce");
  }

  absl::Status Reduce(ConstBytes input, Bytes output, Reduction reduction,
                      int root) override {
    if (input.empty()) return absl::OkStatus();
    return comm_->Launched(
        nccl().reduce(input.data(), output.data(),
                      input.size() / ElementSize(reduction.dtype),
                      ToNccl(reduction.dtype), ToNccl(reduction.op), root,
                      comm_->handle(), gpu().stream()),
        "start the reduce");
  }

  absl::Status ReduceScatter(ConstBytes input, Bytes output,
                             Reduction reduction) override {
    if (input.empty()) return absl::OkStatus();
    return comm_->Launched(
        nccl().reduce_scatter(input.data(), output.data(),
                              output.size() / ElementSize(reduction.dtype),
                              ToNccl(reduction.dtype), ToNccl(reduction.op),
                              comm_->handle(), gpu().stream()),
        "start the reduce-scatter");
  }

  absl::Status Broadcast(Bytes bytes, int root) override {
    if (bytes.empty()) return absl::OkStatus();
    return comm_->Launched(
        nccl().broadcast(bytes.data(), bytes.data(), bytes.size(), kByte, root,
                         comm_->handle(), gpu().stream()),
        "start the broadcast");
  }

  absl::Status AllGather(Bytes all) override {
    if (all.empty()) return absl::OkStatus();
    const size_t part = all.size() / comm_->team().size();
    return comm_->Launched(
        nccl().all_gather(&all[part * comm_->team().own_position()], all.data(),
                          part, kByte, comm_->handle(), gpu().stream()),
        "start the all-gather");
  }

  absl::Status Exchange(std::span<const Send> sends,
                        std::span<const Receive> receives) override {
    constexpr char kAction[] = "start the transfers";
    if (sends.empty() && receives.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(nccl().Check(nccl().group_start(), kAction));
    absl::Status added;
    const auto add = [&](auto* function, const auto& transfers) {
      for (const auto& [peer, bytes] : transfers) {
        if (bytes.empty() || !added.ok()) continue;
        added = nccl().Check(function(bytes.data(), bytes.size(), kByte, peer,
                                      comm_->handle(), gpu().stream()),
                             kAction);
      }
    };
    add(nccl().send, sends);
    add(nccl().recv, receives);
    const nccl::Result ended = nccl().group_end();  // also after an error
    RETURN_IF_ERROR(added);
    return comm_->Launched(ended, kAction);
  }

  absl::StatusOr<Bytes> Scratch(size_t size) override {
    RETURN_IF_ERROR(comm_->Finish());  // earlier steps are done with it
    return gpu().DeviceScratch(size);
  }

  absl::Status Copy(ConstBytes from, Bytes to) override {
    constexpr auto kKind = cuda::MemcpyKind::kDeviceToDevice;
    if (from.data() == to.data()) return absl::OkStatus();
    if (!Overlap(from, to)) return gpu().Copy(from, to, kKind);
    ASSIGN_OR_RETURN(const Bytes scratch, Scratch(from.size()));
    RETURN_IF_ERROR(gpu().Copy(from, scratch, kKind));
    return gpu().Copy(scratch, to, kKind);
  }

  Carrier& for_host() override { return staging_; }

  void Close(const Call& call) override { comm_->Close(call); }

 private:
  const NcclLibrary& nccl() { return comm_->nccl(); }
  Gpu& gpu() { return comm_->gpu(); }

  const std::unique_ptr<Communicator> comm_;
  HostStaging staging_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> ConnectNccl(Job& job, const Team& team,
                                                     const Call& call) {
  ASSIGN_OR_RETURN(auto comm, Communicator::Connect(job, team, call));
  return std::make_unique<NcclBackend>(std::move(comm));
}

}  // namespace muster::worker
