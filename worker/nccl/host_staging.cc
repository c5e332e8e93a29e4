#include "worker/nccl/host_staging.h"

#include <algorithm>
#include <vector>

#include "common/status_macros.h"
#include "worker/core/copy_bytes.h"

namespace muster::worker {
namespace {

// All members must agree on these.
constexpr size_t kRoundBytes = size_t{16} << 20;
constexpr size_t kSmallestSlice = size_t{16} << 10;

// What is left of the transfers from `offset` on, up to `size` bytes of each.
template <typename Span>
std::vector<Transfer<Span>> Slices(std::span<const Transfer<Span>> transfers,
                                   size_t offset, size_t size) {
  std::vector<Transfer<Span>> slices;
  for (const auto& [peer, bytes] : transfers) {
    if (offset >= bytes.size()) continue;
    slices.push_back(
        {peer, bytes.subspan(offset, std::min(size, bytes.size() - offset))});
  }
  return slices;
}

template <typename Span>
size_t TotalSize(const std::vector<Span>& parts) {
  size_t size = 0;
  for (const Span part : parts) size += part.size();
  return size;
}

// The same transfers, end to end at the start of `room`, which it shortens.
template <typename Span>
std::vector<Transfer<Span>> Placed(std::vector<Transfer<Span>> transfers,
                                   Bytes& room) {
  for (Transfer<Span>& transfer : transfers) {
    transfer.bytes = room.first(transfer.bytes.size());
    room = room.subspan(transfer.bytes.size());
  }
  return transfers;
}

}  // namespace

size_t HostStaging::Round::size() const {
  return std::max(input_offset + TotalSize(inputs),
                  output_offset + TotalSize(outputs));
}

absl::Status HostStaging::AllReduce(ConstBytes input, Bytes output,
                                    Reduction reduction) {
  return Carry(
      {{.inputs = {input}, .outputs = {output}, .transfer = [&](Bytes bytes) {
          return on_gpu_.AllReduce(bytes, bytes, reduction);
        }}});
}

absl::Status HostStaging::Broadcast(Bytes bytes, int root) {
  std::vector<Round> rounds;
  while (!bytes.empty()) {
    const Bytes slice = bytes.first(std::min(bytes.size(), kRoundBytes));
    bytes = bytes.subspan(slice.size());
    Round& round = rounds.emplace_back();
    if (comm_.members().own_position() == root) {
      round.inputs = {slice};
    } else {
      round.outputs = {slice};
    }
    round.transfer = [&](Bytes staged) {
      return on_gpu_.Broadcast(staged, root);
    };
  }
  return Carry(rounds);
}

absl::Status HostStaging::AllGather(Bytes all) {
  const size_t part = all.size() / comm_.members().size();
  const size_t own = part * comm_.members().own_position();
  return Carry(
      {{.inputs = {all.subspan(own, part)},
        .input_offset = own,
        .outputs = {all},
        .transfer = [&](Bytes bytes) { return on_gpu_.AllGather(bytes); }}});
}

absl::Status HostStaging::Exchange(std::span<const Send> sends,
                                   std::span<const Receive> receives) {
  const size_t slice =
      std::max(kRoundBytes / comm_.members().size(), kSmallestSlice);
  std::vector<Round> rounds;
  for (size_t offset = 0;; offset += slice) {
    const std::vector<Send> outgoing = Slices(sends, offset, slice);
    const std::vector<Receive> incoming = Slices(receives, offset, slice);
    if (outgoing.empty() && incoming.empty()) return Carry(rounds);
    Round& round = rounds.emplace_back();
    for (const Send& send : outgoing) round.inputs.push_back(send.bytes);
    for (const Receive& each : incoming) round.outputs.push_back(each.bytes);
    round.output_offset = TotalSize(round.inputs);
    round.transfer = [this, outgoing, incoming](Bytes room) {
      const std::vector<Send> staged = Placed(outgoing, room);
      return on_gpu_.Exchange(staged, Placed(incoming, room));
    };
  }
}

absl::Status HostStaging::Carry(const std::vector<Round>& rounds) {
  std::vector<Stage> stages(std::min<size_t>(rounds.size(), 2));
  for (size_t i = 0; i < stages.size(); ++i) {
    ASSIGN_OR_RETURN(stages[i], Reserve(i, rounds[i].size()));
  }
  const size_t lead = stages.size();
  for (size_t i = 0; i < rounds.size() + lead; ++i) {
    if (i >= lead) RETURN_IF_ERROR(End(rounds[i - lead], stages[i % lead]));
    if (i < rounds.size()) RETURN_IF_ERROR(Begin(rounds[i], stages[i % lead]));
  }
  return absl::OkStatus();
}

absl::StatusOr<HostStaging::Stage> HostStaging::Reserve(size_t index,
                                                        size_t size) {
  Stage stage;
  ASSIGN_OR_RETURN(stage.copier, comm_.Copier(index));
  // Growing frees memory, which would wait for the GPU with no deadline.
  if (size > stage.copier->device_scratch_size()) {
    RETURN_IF_ERROR(comm_.Finish(comm_.gpu()));
  }
  ASSIGN_OR_RETURN(stage.pinned, stage.copier->PinnedScratch(size));
  ASSIGN_OR_RETURN(stage.device, stage.copier->DeviceScratch(size));
  return stage;
}

absl::Status HostStaging::Begin(const Round& round, const Stage& stage) {
  Gpu& copier = *stage.copier;
  size_t size = 0;
  for (const ConstBytes input : round.inputs) {
    CopyBytes(input, stage.pinned.subspan(round.input_offset + size));
    size += input.size();
  }
  if (size > 0) {
    RETURN_IF_ERROR(copier.Copy(stage.pinned.subspan(round.input_offset, size),
                                stage.device.subspan(round.input_offset, size),
                                cuda::MemcpyKind::kHostToDevice));
    ASSIGN_OR_RETURN(const Event uploaded, copier.Mark());
    RETURN_IF_ERROR(uploaded(comm_.gpu().stream()));
  }
  RETURN_IF_ERROR(round.transfer(stage.device.first(round.size())));
  ASSIGN_OR_RETURN(const Event transferred, comm_.gpu().Mark());
  RETURN_IF_ERROR(transferred(copier.stream()));
  size = TotalSize(round.outputs);
  return copier.Copy(stage.device.subspan(round.output_offset, size),
                     stage.pinned.subspan(round.output_offset, size),
                     cuda::MemcpyKind::kDeviceToHost);
}

absl::Status HostStaging::End(const Round& round, const Stage& stage) {
  RETURN_IF_ERROR(comm_.Finish(*stage.copier));
  ConstBytes arrived = stage.pinned.subspan(round.output_offset);
  for (const Bytes output : round.outputs) {
    CopyBytes(arrived.first(output.size()), output);
    arrived = arrived.subspan(output.size());
  }
  return absl::OkStatus();
}

}  // namespace muster::worker
