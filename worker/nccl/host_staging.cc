#include "worker/nccl/host_staging.h"

#include <algorithm>
#include <vector>

#include "common/status_macros.h"
#include "worker/core/copy_bytes.h"

namespace muster::worker {
namespace {

// All members must agree on these.
constexpr size_t kRoundBytes = size_t{32} << 20;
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

}  // namespace

absl::Status HostStaging::AllReduce(ConstBytes input, Bytes output,
                                    Reduction reduction) {
  ASSIGN_OR_RETURN(const Stage stage, Reserve(input.size()));
  RETURN_IF_ERROR(Upload(input, stage));
  RETURN_IF_ERROR(on_gpu_.AllReduce(stage.device, stage.device, reduction));
  RETURN_IF_ERROR(Download(stage));
  CopyBytes(stage.pinned, output);
  return absl::OkStatus();
}

absl::Status HostStaging::Broadcast(Bytes bytes, int root) {
  const bool sending = comm_.team().own_position() == root;
  while (!bytes.empty()) {
    const Bytes slice = bytes.first(std::min(bytes.size(), kRoundBytes));
    bytes = bytes.subspan(slice.size());
    ASSIGN_OR_RETURN(const Stage stage, Reserve(slice.size()));
    if (sending) RETURN_IF_ERROR(Upload(slice, stage));
    RETURN_IF_ERROR(on_gpu_.Broadcast(stage.device, root));
    if (sending) continue;
    RETURN_IF_ERROR(Download(stage));
    CopyBytes(stage.pinned, slice);
  }
  return comm_.Finish();
}

absl::Status HostStaging::AllGather(Bytes all) {
  const size_t part = all.size() / comm_.team().size();
  const size_t own = part * comm_.team().own_position();
  ASSIGN_OR_RETURN(const Stage stage, Reserve(all.size()));
  RETURN_IF_ERROR(Upload(all.subspan(own, part), stage.Part(own, part)));
  RETURN_IF_ERROR(on_gpu_.AllGather(stage.device));
  RETURN_IF_ERROR(Download(stage));
  CopyBytes(stage.pinned, all);
  return absl::OkStatus();
}

absl::Status HostStaging::Exchange(std::span<const Send> sends,
                                   std::span<const Receive> receives) {
  const size_t slice =
      std::max(kRoundBytes / comm_.team().size(), kSmallestSlice);
  for (size_t offset = 0;; offset += slice) {
    std::vector<Send> outgoing = Slices(sends, offset, slice);
    const std::vector<Receive> incoming = Slices(receives, offset, slice);
    if (outgoing.empty() && incoming.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(ExchangeRound(outgoing, incoming));
  }
}

absl::Status HostStaging::ExchangeRound(std::span<Send> sends,
                                        std::span<const Receive> receives) {
  size_t sent = 0;
  size_t received = 0;
  for (const Send& send : sends) sent += send.bytes.size();
  for (const Receive& receive : receives) received += receive.bytes.size();
  ASSIGN_OR_RETURN(const Stage stage, Reserve(sent + received));

  size_t used = 0;
  for (Send& send : sends) {
    const Stage part = stage.Part(used, send.bytes.size());
    CopyBytes(send.bytes, part.pinned);
    send.bytes = part.device;
    used += part.device.size();
  }
  std::vector<Receive> staged;
  for (const Receive& receive : receives) {
    staged.push_back(
        {receive.peer, stage.device.subspan(used, receive.bytes.size())});
    used += receive.bytes.size();
  }
  RETURN_IF_ERROR(comm_.gpu().Copy(stage.pinned.first(sent),
                                   stage.device.first(sent),
                                   cuda::MemcpyKind::kHostToDevice));
  RETURN_IF_ERROR(on_gpu_.Exchange(sends, staged));
  RETURN_IF_ERROR(Download(stage.Part(sent, received)));

  ConstBytes arrived = stage.pinned.subspan(sent);
  for (const Receive& receive : receives) {
    CopyBytes(arrived.first(receive.bytes.size()), receive.bytes);
    arrived = arrived.subspan(receive.bytes.size());
  }
  return absl::OkStatus();
}

absl::StatusOr<HostStaging::Stage> HostStaging::Reserve(size_t size) {
  RETURN_IF_ERROR(comm_.Finish());  // the last round is done with it
  Stage stage;
  ASSIGN_OR_RETURN(stage.pinned, comm_.gpu().PinnedScratch(size));
  ASSIGN_OR_RETURN(stage.device, comm_.gpu().DeviceScratch(size));
  return stage;
}

absl::Status HostStaging::Upload(ConstBytes from, const Stage& stage) {
  CopyBytes(from, stage.pinned);
  return comm_.gpu().Copy(stage.pinned, stage.device,
                          cuda::MemcpyKind::kHostToDevice);
}

absl::Status HostStaging::Download(const Stage& stage) {
  RETURN_IF_ERROR(comm_.gpu().Copy(stage.device, stage.pinned,
                                   cuda::MemcpyKind::kDeviceToHost));
  return comm_.Finish();
}

}  // namespace muster::worker
