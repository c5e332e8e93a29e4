#include "worker/gloo/backend.h"

#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/broadcast.h>
#include <gloo/reduce.h>
#include <gloo/types.h>

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "common/status_macros.h"
#include "worker/gloo/host_backend.h"
#include "worker/gloo/mesh.h"
#include "worker/gloo/reduce.h"
#include "worker/gloo/shared_memory.h"
#include "worker/gloo/tree.h"

namespace muster::worker {
namespace {

// Gloo learns the size of an element from a type.
template <typename Word, typename Options>
void SetWords(Options& options, ConstBytes input, Bytes output) {
  const size_t count = output.size() / sizeof(Word);
  if (input.data() != output.data()) {
    options.setInput(
        reinterpret_cast<Word*>(const_cast<std::byte*>(input.data())), count);
  }
  options.setOutput(reinterpret_cast<Word*>(output.data()), count);
}

template <typename Options>
void SetReduction(Options& options, ConstBytes input, Bytes output,
                  Reduction reduction) {
  options.setReduceFunction(FindReducer(reduction.dtype, reduction.op));
  switch (ElementSize(reduction.dtype)) {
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

// Gloo's errors are exceptions, which Run catches.
class GlooBackend : public HostBackend {
 public:
  explicit GlooBackend(std::shared_ptr<Mesh> mesh)
      : mesh_(std::move(mesh)), tree_(*mesh_) {}

  absl::Status Run(const Call& call,
                   absl::FunctionRef<absl::Status()> steps) override {
    call_ = &call;
    absl::Status status = mesh_->Run(call, steps);
    call_ = nullptr;
    FreeScratch();
    return status;
  }

  // Within Run.
  absl::Status TryToShareMemory(const GroupMembers& members, bool willing) {
    ASSIGN_OR_RETURN(shared_, SharedMemory::Attach(members, *this, willing));
    return absl::OkStatus();
  }

  absl::StatusOr<Agreement> Agree(uint64_t fingerprint,
                                  const Piggyback* piggyback) override {
    const bool carries = piggyback != nullptr &&
                         piggyback->size <= (shared_ ? shared_->MostCompared()
                                                     : Tree::kMostBytes);
    static const auto* const none = new Piggyback;
    if (!carries) piggyback = none;
    terms_.assign(piggyback->size, std::byte{0});
    const Bytes terms = terms_;
    std::ranges::copy(piggyback->input,
                      terms.subspan(piggyback->offset).begin());
    const Reduction reduction = piggyback->reduction;
    uint64_t sum = 0;
    RETURN_IF_ERROR(Average(terms, terms, reduction, [&](ConstBytes) {
      if (!shared_) {
        sum = tree_.AllReduce(fingerprint, terms, reduction);
        return absl::OkStatus();
      }
      ASSIGN_OR_RETURN(sum, shared_->CompareAndReduce(fingerprint, terms,
                                                      reduction, *call_));
      return absl::OkStatus();
    }));
    if (sum != 0) return Agreement();
    ConstBytes rest = terms;
    for (const Bytes output : piggyback->outputs) {
      RETURN_IF_ERROR(Copy(rest.first(output.size()), output));
      rest = rest.subspan(output.size());
    }
    return Agreement{.fits = true, .carried = carries};
  }

  absl::Status AllReduce(ConstBytes input, Bytes output,
                         Reduction reduction) override {
    return Combine(input, output, reduction, [&](ConstBytes terms) {
      if (shared_) return shared_->AllReduce(terms, output, reduction, *call_);
      gloo::AllreduceOptions options(mesh_);
      SetReduction(options, terms, output, reduction);
      gloo::allreduce(options);
      return absl::OkStatus();
    });
  }

  absl::Status Reduce(ConstBytes input, Bytes output, Reduction reduction,
                      int root) override {
    ScratchBuffer room;  // Gloo works in the output, on every rank
    if (output.empty()) output = room.Reserve(input.size());
    return Combine(input, output, reduction, [&](ConstBytes terms) {
      gloo::ReduceOptions options(mesh_);
      SetReduction(options, terms, output, reduction);
      options.setRoot(root);
      gloo::reduce(options);
      return absl::OkStatus();
    });
  }

  // Gloo's own reduce-scatter can be neither given a deadline nor interrupted.
  absl::Status ReduceScatter(ConstBytes input, Bytes output,
                             Reduction reduction) override {
    ScratchBuffer room;
    const Bytes all = room.Reserve(input.size());
    RETURN_IF_ERROR(AllReduce(input, all, reduction));
    return Copy(all.subspan(mesh_->rank * output.size(), output.size()),
                output);
  }

  absl::Status Broadcast(Bytes bytes, int root) override {
    if (bytes.empty()) return absl::OkStatus();
    gloo::BroadcastOptions options(mesh_);
    options.setOutput(bytes.data(), bytes.size());
    options.setRoot(root);
    gloo::broadcast(options);
    return absl::OkStatus();
  }

  absl::Status AllGather(Bytes all) override {
    if (all.empty()) return absl::OkStatus();
    gloo::AllgatherOptions options(mesh_);
    options.setOutput(all.data(), all.size());
    gloo::allgather(options);
    return absl::OkStatus();
  }

  absl::Status Exchange(std::span<const Send> sends,
                        std::span<const Receive> receives) override {
    const uint64_t slot = gloo::Slot::build(gloo::kAlltoallSlotPrefix, 0);
    std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> incoming;
    std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> outgoing;
    for (const auto& [peer, bytes] : receives) {
      if (bytes.empty()) continue;
      incoming.push_back(
          mesh_->createUnboundBuffer(bytes.data(), bytes.size()));
      incoming.back()->recv(peer, slot);
    }
    for (const auto& [peer, bytes] : sends) {
      if (bytes.empty()) continue;
      outgoing.push_back(mesh_->createUnboundBuffer(
          const_cast<std::byte*>(bytes.data()), bytes.size()));
      outgoing.back()->send(peer, slot);
    }
    for (const auto& buffer : incoming) buffer->waitRecv();
    for (const auto& buffer : outgoing) buffer->waitSend();
    return absl::OkStatus();
  }

 private:
  absl::Status Combine(ConstBytes input, Bytes output, Reduction reduction,
                       absl::FunctionRef<absl::Status(ConstBytes)> reduce) {
    return input.empty() ? absl::OkStatus()
                         : Average(input, output, reduction, reduce);
  }

  // `reduce` combines the given terms into the output, with a sum for an
  // average.
  absl::Status Average(ConstBytes input, Bytes output, Reduction reduction,
                       absl::FunctionRef<absl::Status(ConstBytes)> reduce) {
    if (reduction.op != MUSTER_AVERAGE) return reduce(input);
    // A sum of float16 soon overflows where their average would not.
    if (reduction.dtype == MUSTER_FLOAT16) {
      RETURN_IF_ERROR(Copy(input, output));
      Divide(output, reduction.dtype, mesh_->size);
      return reduce(output);
    }
    RETURN_IF_ERROR(reduce(input));
    Divide(output, reduction.dtype, mesh_->size);
    return absl::OkStatus();
  }

  const std::shared_ptr<Mesh> mesh_;
  Tree tree_;
  std::vector<std::byte> terms_;          // of a piggyback
  std::unique_ptr<SharedMemory> shared_;  // for a group on one machine
  const Call* call_ = nullptr;            // within Run
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> ConnectGloo(
    Job& job, const GroupMembers& members, const Call& call) {
  ASSIGN_OR_RETURN(std::shared_ptr<Mesh> mesh,
                   Mesh::Connect(job, members, Mesh::Shape::kFull, call));
  auto backend = std::make_unique<GlooBackend>(std::move(mesh));
  const bool willing = Lookup(job.environment(), "MUSTER_SHARED_MEMORY") != "0";
  RETURN_IF_ERROR(backend->Run(
      call, [&] { return backend->TryToShareMemory(members, willing); }));
  return backend;
}

}  // namespace muster::worker
