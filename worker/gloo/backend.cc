#include "worker/gloo/backend.h"

#include <gloo/allreduce.h>
#include <gloo/broadcast.h>
#include <gloo/types.h>

#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "common/status_macros.h"
#include "worker/gloo/mesh.h"
#include "worker/gloo/reduce.h"

namespace muster::worker {
namespace {

void Move(ConstBytes from, Bytes to) {
  if (!from.empty() && from.data() != to.data()) {
    std::memmove(to.data(), from.data(), from.size());
  }
}

// Gloo learns the size of an element from a type.
template <typename Word>
void SetWords(gloo::AllreduceOptions& options, ConstBytes input, Bytes output) {
  const size_t count = output.size() / sizeof(Word);
  if (input.data() != output.data()) {
    options.setInput(
        reinterpret_cast<Word*>(const_cast<std::byte*>(input.data())), count);
  }
  options.setOutput(reinterpret_cast<Word*>(output.data()), count);
}

void SetBuffers(gloo::AllreduceOptions& options, ConstBytes input, Bytes output,
                muster_dtype dtype) {
  switch (ElementSize(dtype)) {
    case 1:
      return SetWords<uint8_t>(options, input, output);
    case 2:
      return SetWords<uint16_t>(options, input, output);
    case 4:
      return SetWords<uint32_t>(options, input, output);
    default:
      return SetWords<uint64_t>(options, input, output);
  }
}

class GlooBackend : public Backend {
 public:
  explicit GlooBackend(std::shared_ptr<Mesh> mesh) : mesh_(std::move(mesh)) {}

  absl::Status CheckMemory(ConstBytes /*bytes*/) override {
    return absl::OkStatus();
  }

  absl::Status AllReduce(ConstBytes input, Bytes output, muster_dtype dtype,
                         muster_op op, const Call& call) override {
    if (mesh_ == nullptr || output.empty()) {
      Move(input, output);
      return absl::OkStatus();
    }
    // A sum of float16 soon overflows where their average would not.
    if (op == MUSTER_AVERAGE && dtype == MUSTER_FLOAT16) {
      Move(input, output);
      Divide(output, dtype, mesh_->size);
      input = output;
      op = MUSTER_SUM;
    }
    RETURN_IF_ERROR(mesh_->Run(call.deadline, [&] {
      gloo::AllreduceOptions options(mesh_);
      SetBuffers(options, input, output, dtype);
      options.setReduceFunction(FindReducer(dtype, op));
      gloo::allreduce(options);
    }));
    if (op == MUSTER_AVERAGE) Divide(output, dtype, mesh_->size);
    return absl::OkStatus();
  }

  absl::Status Broadcast(Bytes bytes, int root, const Call& call) override {
    if (mesh_ == nullptr || bytes.empty()) return absl::OkStatus();
    return mesh_->Run(call.deadline, [&] {
      gloo::BroadcastOptions options(mesh_);
      options.setOutput(bytes.data(), bytes.size());
      options.setRoot(root);
      gloo::broadcast(options);
    });
  }

  // gloo::scatter wants parts of one size, so this uses plain transfers.
  absl::Status Scatter(std::span<const ConstBytes> parts, Bytes output,
                       int root, const Call& call) override {
    if (mesh_ != nullptr) {
      RETURN_IF_ERROR(mesh_->Run(call.deadline, [&] {
        parts.empty() ? Receive(output, root) : SendToOthers(parts);
      }));
    }
    // Last, as the output may cover another rank's part.
    if (!parts.empty()) Move(parts[root], output);
    return absl::OkStatus();
  }

  absl::Status ScatterFromHost(std::span<const ConstBytes> parts, Bytes output,
                               int root, const Call& call) override {
    return Scatter(parts, output, root, call);
  }

  // The kernel delivers what is left in a closed socket.
  void Close(const Deadline& /*deadline*/) override {}

 private:
  static uint64_t ScatterSlot() {
    return gloo::Slot::build(gloo::kScatterSlotPrefix, /*tag=*/0);
  }

  void Receive(Bytes output, int root) {
    if (output.empty()) return;
    const auto buffer =
        mesh_->createUnboundBuffer(output.data(), output.size());
    buffer->recv(root, ScatterSlot());
    buffer->waitRecv();
  }

  void SendToOthers(std::span<const ConstBytes> parts) {
    std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> buffers;
    for (int peer = 0; peer < mesh_->size; ++peer) {
      const ConstBytes part = parts[peer];
      if (peer == mesh_->rank || part.empty()) continue;
      buffers.push_back(mesh_->createUnboundBuffer(
          const_cast<std::byte*>(part.data()), part.size()));
      buffers.back()->send(peer, ScatterSlot());
    }
    for (const auto& buffer : buffers) buffer->waitSend();
  }

  const std::shared_ptr<Mesh> mesh_;  // null in a job of one
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> ConnectGloo(Job& job,
                                                     const Deadline& deadline) {
  std::shared_ptr<Mesh> mesh;
  if (job.placement().world_size > 1) {
    ASSIGN_OR_RETURN(mesh, Mesh::Connect(job, deadline));
  }
  return std::make_unique<GlooBackend>(std::move(mesh));
}

}  // namespace muster::worker
