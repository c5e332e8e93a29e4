#include "worker/nccl/backend.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "common/status_macros.h"
#include "worker/nccl/communicator.h"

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

// Up to `size` bytes from `offset` on; none beyond the end.
template <typename Span>
Span Slice(Span bytes, size_t offset, size_t size) {
  bytes = bytes.subspan(std::min(offset, bytes.size()));
  return bytes.first(std::min(size, bytes.size()));
}

class NcclBackend : public Backend {
 public:
  NcclBackend(std::unique_ptr<Communicator> comm, int world_size)
      : comm_(std::move(comm)),
        slice_(std::max(kStagingBytes / world_size, kSmallestSlice)) {}

  absl::Status CheckMemory(ConstBytes bytes) override {
    RETURN_IF_ERROR(gpu().MakeCurrent());
    return gpu().CheckMemory(bytes);
  }

  absl::Status AllReduce(ConstBytes input, Bytes output, muster_dtype dtype,
                         muster_op op, const Call& call) override {
    if (output.empty()) return absl::OkStatus();
    return comm_->Run(call, [&] {
      return comm_->Launched(
          nccl().all_reduce(input.data(), output.data(),
                            output.size() / ElementSize(dtype), ToNccl(dtype),
                            ToNccl(op), comm_->handle(), gpu().stream()),
          "start the all-reduce", call.deadline);
    });
  }

  absl::Status Broadcast(Bytes bytes, int root, const Call& call) override {
    if (bytes.empty()) return absl::OkStatus();
    return comm_->Run(call, [&] {
      return comm_->Launched(
          nccl().broadcast(bytes.data(), bytes.data(), bytes.size(),
                           nccl::DataType::kUint8, root, comm_->handle(),
                           gpu().stream()),
          "start the broadcast", call.deadline);
    });
  }

  absl::Status Scatter(std::span<const ConstBytes> parts, Bytes output,
                       int root, const Call& call) override {
    return comm_->Run(call, [&] {
      if (parts.empty()) return Receive(output, root, call.deadline);
      RETURN_IF_ERROR(SendToOthers(parts, call.deadline));
      // Last, as the output may cover another rank's part.
      return Move(parts[root], output, call.deadline);
    });
  }

  absl::Status ScatterFromHost(std::span<const ConstBytes> parts, Bytes output,
                               int root, const Call& call) override {
    RETURN_IF_ERROR(comm_->Run(call, [&] {
      return parts.empty() ? ReceiveToHost(output, root, call.deadline)
                           : SendFromHost(parts, call.deadline);
    }));
    if (!parts.empty() && !output.empty()) {
      std::memmove(output.data(), parts[root].data(), output.size());
    }
    return absl::OkStatus();
  }

  void Close(const Deadline& deadline) override { comm_->Close(deadline); }

 private:
  // Host data travels in rounds of one slice per rank, which bounds the scratch
  // memory. All ranks must agree on these sizes.
  static constexpr size_t kStagingBytes = size_t{32} << 20;
  static constexpr size_t kSmallestSlice = size_t{16} << 10;

  const NcclLibrary& nccl() { return comm_->nccl(); }
  Gpu& gpu() { return comm_->gpu(); }

  absl::Status Receive(Bytes output, int root, const Deadline& deadline) {
    if (output.empty()) return absl::OkStatus();
    return comm_->Launched(
        nccl().recv(output.data(), output.size(), nccl::DataType::kUint8, root,
                    comm_->handle(), gpu().stream()),
        "start receiving", deadline);
  }

  absl::Status SendToOthers(std::span<const ConstBytes> parts,
                            const Deadline& deadline) {
    constexpr char kAction[] = "start sending";
    RETURN_IF_ERROR(nccl().Check(nccl().group_start(), kAction));
    absl::Status sent;
    for (int peer = 0; peer < std::ssize(parts) && sent.ok(); ++peer) {
      const ConstBytes part = parts[peer];
      if (peer == comm_->rank() || part.empty()) continue;
      sent = nccl().Check(
          nccl().send(part.data(), part.size(), nccl::DataType::kUint8, peer,
                      comm_->handle(), gpu().stream()),
          kAction);
    }
    const nccl::Result ended = nccl().group_end();  // also after an error
    RETURN_IF_ERROR(sent);
    return comm_->Launched(ended, kAction, deadline);
  }

  absl::Status Move(ConstBytes from, Bytes to, const Deadline& deadline) {
    constexpr auto kKind = cuda::MemcpyKind::kDeviceToDevice;
    if (from.data() == to.data()) return absl::OkStatus();
    if (!Overlap(from, to)) return gpu().Copy(from, to, kKind);
    RETURN_IF_ERROR(comm_->Finish(deadline));
    ASSIGN_OR_RETURN(const Bytes scratch, gpu().DeviceScratch(from.size()));
    RETURN_IF_ERROR(gpu().Copy(from, scratch, kKind));
    return gpu().Copy(scratch, to, kKind);
  }

  struct Staging {
    Bytes pinned;
    Bytes on_gpu;
  };

  absl::StatusOr<Staging> Stage(size_t size, const Deadline& deadline) {
    RETURN_IF_ERROR(comm_->Finish(deadline));  // the last round is done with it
    Staging staging;
    ASSIGN_OR_RETURN(staging.pinned, gpu().PinnedScratch(size));
    ASSIGN_OR_RETURN(staging.on_gpu, gpu().DeviceScratch(size));
    return staging;
  }

  absl::Status SendFromHost(std::span<const ConstBytes> parts,
                            const Deadline& deadline) {
    std::vector<ConstBytes> slices(parts.size());
    for (size_t offset = 0;; offset += slice_) {
      size_t total = 0;
      for (int peer = 0; peer < std::ssize(parts); ++peer) {
        if (peer == comm_->rank()) continue;
        slices[peer] = Slice(parts[peer], offset, slice_);
        total += slices[peer].size();
      }
      if (total == 0) return absl::OkStatus();

      ASSIGN_OR_RETURN(const Staging staging, Stage(total, deadline));
      size_t used = 0;
      for (ConstBytes& slice : slices) {
        std::ranges::copy(slice, staging.pinned.subspan(used).begin());
        slice = staging.on_gpu.subspan(used, slice.size());
        used += slice.size();
      }
      RETURN_IF_ERROR(gpu().Copy(staging.pinned, staging.on_gpu,
                                 cuda::MemcpyKind::kHostToDevice));
      RETURN_IF_ERROR(SendToOthers(slices, deadline));
    }
  }

  absl::Status ReceiveToHost(Bytes output, int root, const Deadline& deadline) {
    for (size_t offset = 0; offset < output.size(); offset += slice_) {
      const Bytes slice = Slice(output, offset, slice_);
      ASSIGN_OR_RETURN(const Staging staging, Stage(slice.size(), deadline));
      RETURN_IF_ERROR(Receive(staging.on_gpu, root, deadline));
      RETURN_IF_ERROR(gpu().Copy(staging.on_gpu, staging.pinned,
                                 cuda::MemcpyKind::kDeviceToHost));
      RETURN_IF_ERROR(comm_->Finish(deadline));
      std::ranges::copy(staging.pinned, slice.begin());
    }
    return absl::OkStatus();
  }

  const std::unique_ptr<Communicator> comm_;
  const size_t slice_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> ConnectNccl(Job& job,
                                                     const Deadline& deadline) {
  ASSIGN_OR_RETURN(auto comm, Communicator::Connect(job, deadline));
  return std::make_unique<NcclBackend>(std::move(comm),
                                       job.placement().world_size);
}

}  // namespace muster::worker
