#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "worker/collectives/buffers.h"
#include "worker/collectives/parts.h"

namespace muster::worker {
namespace {

template <typename Span>
std::vector<Transfer<Span>> WithEveryone(const std::vector<Bytes>& parts) {
  std::vector<Transfer<Span>> transfers;
  transfers.reserve(parts.size());
  for (const Bytes part : parts) {
    transfers.push_back({static_cast<int>(transfers.size()), part});
  }
  return transfers;
}

// Takes the transfer with `peer` out of the list.
template <typename Span>
Span Take(std::vector<Transfer<Span>>& transfers, int peer) {
  const auto found = std::ranges::find(transfers, peer, &Transfer<Span>::peer);
  if (found == transfers.end()) return {};
  const Span bytes = found->bytes;
  transfers.erase(found);
  return bytes;
}

// Moves the inputs that an output would overwrite out of its way.
absl::Status SetAside(Backend& backend, std::vector<Send>& sends,
                      const Outputs& outputs) {
  size_t size = 0;
  for (const Send& send : sends) {
    if (outputs.Touch(send.bytes)) size += send.bytes.size();
  }
  if (size == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(Bytes room, backend.Scratch(size));
  for (Send& send : sends) {
    if (!outputs.Touch(send.bytes)) continue;
    const Bytes copy = room.first(send.bytes.size());
    room = room.subspan(copy.size());
    RETURN_IF_ERROR(backend.Copy(send.bytes, copy));
    send.bytes = copy;
  }
  return absl::OkStatus();
}

// The lists may include this rank itself.
absl::StatusOr<Operation> PlanExchange(const GroupMembers& members,
                                       std::string text,
                                       const BufferReader& reader,
                                       std::vector<Send> sends,
                                       std::vector<Receive> receives) {
  CallSignature signature = {.text = std::move(text)};
  std::vector<Bytes> written;
  for (const auto& [peer, bytes] : sends) {
    signature.sends[peer] = reader.Count(bytes);
  }
  for (const auto& [peer, bytes] : receives) {
    signature.receives[peer] = reader.Count(bytes);
    written.push_back(bytes);
  }
  const Outputs outputs(std::move(written));
  RETURN_IF_ERROR(outputs.CheckApart());

  const int self = members.own_position();
  const ConstBytes own_input = Take(sends, self);
  const Bytes own_output = Take(receives, self);
  if (own_input.size() != own_output.size()) {
    return Invalid("This rank gives itself %d elements, but expects %d.",
                   reader.Count(own_input), reader.Count(own_output));
  }
  const bool copies = own_input.data() != own_output.data();
  if (copies) sends.push_back({self, own_input});

  const auto run = [=](Context& context) mutable {
    RETURN_IF_ERROR(SetAside(context.backend, sends, outputs));
    if (copies) {
      RETURN_IF_ERROR(context.backend.Copy(Take(sends, self), own_output));
    }
    return context.backend.Exchange(sends, receives);
  };
  return Operation{
      .signature = std::move(signature), .buffers = reader.all(), .run = run};
}

absl::Status GatherEverywhere(Context& context, ConstBytes input,
                              std::span<const Bytes> parts) {
  Backend& backend = context.backend;
  const int self = context.members.own_position();
  const std::optional<Bytes> whole = Joined(parts);
  if (HaveOneSize(parts) && !whole) {
    const size_t size = input.size();
    ASSIGN_OR_RETURN(const Bytes all, backend.Scratch(size * parts.size()));
    RETURN_IF_ERROR(backend.Copy(input, all.subspan(self * size, size)));
    RETURN_IF_ERROR(backend.AllGather(all));
    for (size_t i = 0; i < parts.size(); ++i) {
      RETURN_IF_ERROR(backend.Copy(all.subspan(i * size, size), parts[i]));
    }
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(backend.Copy(input, parts[self]));
  if (whole && HaveOneSize(parts)) return backend.AllGather(*whole);
  for (int root = 0; root < context.members.size(); ++root) {
    RETURN_IF_ERROR(backend.Broadcast(parts[root], root));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Operation> PlanBroadcast(const GroupMembers& members,
                                        const muster_buffer* buffer, int src) {
  BufferReader reader;
  ASSIGN_OR_RETURN(const int root, PositionOf(members, src, "source"));
  ASSIGN_OR_RETURN(const Bytes bytes, reader.Read(buffer, "buffer"));
  return Operation{
      .signature = {absl::StrFormat("broadcast of %d %s from rank %d",
                                    buffer->count, reader.Kind(), src)},
      .buffers = reader.all(),
      .run =
          [=](Context& context) {
            return context.backend.Broadcast(bytes, root);
          },
      .piggyback = members.own_position() == root
                       ? Piggyback{.size = bytes.size(), .input = bytes}
                       : Piggyback{.size = bytes.size(), .outputs = {bytes}}};
}

absl::StatusOr<Operation> PlanScatter(const GroupMembers& members,
                                      BufferList inputs,
                                      const muster_buffer* output, int src) {
  BufferReader reader;
  ASSIGN_OR_RETURN(const int root, PositionOf(members, src, "source"));
  ASSIGN_OR_RETURN(const Bytes to, reader.Read(output, "output"));
  std::vector<Bytes> parts;
  if (members.own_rank() == src) {
    ASSIGN_OR_RETURN(parts, reader.ReadParts(inputs, members.size(), "input"));
  }
  return PlanExchange(
      members,
      absl::StrFormat("scatter of %s from rank %d", reader.Kind(), src), reader,
      WithEveryone<ConstBytes>(parts), {{root, to}});
}

absl::StatusOr<Operation> PlanGather(const GroupMembers& members,
                                     const muster_buffer* input,
                                     BufferList outputs, int dst) {
  BufferReader reader;
  ASSIGN_OR_RETURN(const int root, PositionOf(members, dst, "destination"));
  ASSIGN_OR_RETURN(const ConstBytes from, reader.Read(input, "input"));
  std::vector<Bytes> parts;
  if (members.own_rank() == dst) {
    ASSIGN_OR_RETURN(parts,
                     reader.ReadParts(outputs, members.size(), "output"));
  }
  return PlanExchange(
      members, absl::StrFormat("gather of %s to rank %d", reader.Kind(), dst),
      reader, {{root, from}}, WithEveryone<Bytes>(parts));
}

absl::StatusOr<Operation> PlanAllGather(const GroupMembers& members,
                                        const muster_buffer* input,
                                        BufferList outputs) {
  BufferReader reader;
  ASSIGN_OR_RETURN(const ConstBytes from, reader.Read(input, "input"));
  ASSIGN_OR_RETURN(const std::vector<Bytes> parts,
                   reader.ReadParts(outputs, members.size(), "output"));
  RETURN_IF_ERROR(Outputs(parts).CheckApart());
  if (const Bytes own = parts[members.own_position()];
      own.size() != from.size()) {
    return Invalid(
        "The input has %d elements, but this rank's part of the output has %d.",
        input->count, reader.Count(own));
  }
  Piggyback piggyback = {.input = from};
  for (int i = 0; i < members.size(); ++i) {
    if (i == members.own_position()) piggyback.offset = piggyback.size;
    piggyback.size += parts[i].size();
  }
  piggyback.outputs = parts;
  return Operation{.signature = {"all-gather of " + Describe(parts, reader)},
                   .buffers = reader.all(),
                   .run =
                       [=](Context& context) {
                         return GatherEverywhere(context, from, parts);
                       },
                   .piggyback = std::move(piggyback)};
}

absl::StatusOr<Operation> PlanAllToAll(const GroupMembers& members,
                                       BufferList inputs, BufferList outputs) {
  BufferReader reader;
  ASSIGN_OR_RETURN(const std::vector<Bytes> from,
                   reader.ReadParts(inputs, members.size(), "input"));
  ASSIGN_OR_RETURN(const std::vector<Bytes> to,
                   reader.ReadParts(outputs, members.size(), "output"));
  return PlanExchange(members, "all-to-all of " + reader.Kind(), reader,
                      WithEveryone<ConstBytes>(from), WithEveryone<Bytes>(to));
}

absl::StatusOr<Operation> PlanTransfer(const GroupMembers& members,
                                       const muster_buffer* buffer, int src,
                                       int dst) {
  BufferReader reader;
  ASSIGN_OR_RETURN(const Bytes bytes, reader.Read(buffer, "buffer"));
  std::string text = absl::StrFormat("a transfer of %s from rank %d to rank %d",
                                     reader.Kind(), src, dst);
  if (members.own_rank() == src) {
    return PlanExchange(members, std::move(text), reader,
                        {{members.PositionOf(dst), bytes}}, {});
  }
  return PlanExchange(members, std::move(text), reader, {},
                      {{members.PositionOf(src), bytes}});
}

}  // namespace muster::worker
