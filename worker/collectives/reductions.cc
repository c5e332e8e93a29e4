#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "worker/collectives/buffers.h"
#include "worker/collectives/parts.h"

namespace muster::worker {
namespace {

absl::StatusOr<Bytes> ReadOutput(BufferReader& reader,
                                 const muster_buffer* output,
                                 ConstBytes input) {
  ASSIGN_OR_RETURN(const Bytes bytes, reader.Read(output, "output"));
  if (bytes.size() != input.size()) {
    return Invalid("The input has %d elements, but the output has %d.",
                   reader.Count(input), reader.Count(bytes));
  }
  if (bytes.data() != input.data() && Overlap(bytes, input)) {
    return Invalid("Input and output must be the same or not overlap.");
  }
  return bytes;
}

absl::Status ReduceEqualParts(Context& context, std::span<const Bytes> parts,
                              Bytes output, Reduction reduction) {
  Backend& backend = context.backend;
  const std::optional<Bytes> whole = Joined(parts);
  if (whole && (output.data() == parts[context.members.own_position()].data() ||
                !Overlap(output, *whole))) {
    return backend.ReduceScatter(*whole, output, reduction);
  }
  const size_t size = output.size();
  ASSIGN_OR_RETURN(const Bytes packed, backend.Scratch(size * parts.size()));
  for (size_t i = 0; i < parts.size(); ++i) {
    RETURN_IF_ERROR(backend.Copy(parts[i], packed.subspan(i * size, size)));
  }
  return backend.ReduceScatter(packed, output, reduction);
}

absl::Status ReduceUnequalParts(Context& context, std::span<const Bytes> parts,
                                Bytes output, Reduction reduction) {
  Backend& backend = context.backend;
  Bytes result = output;
  if (std::ranges::any_of(parts,
                          [&](Bytes part) { return Overlap(part, output); })) {
    ASSIGN_OR_RETURN(result, backend.Scratch(output.size()));
  }
  for (int root = 0; root < context.members.size(); ++root) {
    const bool ours = root == context.members.own_position();
    RETURN_IF_ERROR(
        backend.Reduce(parts[root], ours ? result : Bytes(), reduction, root));
  }
  return backend.Copy(result, output);
}

}  // namespace

absl::StatusOr<Operation> PlanAllReduce(const muster_buffer* input,
                                        const muster_buffer* output,
                                        muster_op op) {
  BufferReader reader;
  ASSIGN_OR_RETURN(const ConstBytes from, reader.Read(input, "input"));
  ASSIGN_OR_RETURN(const Bytes to, ReadOutput(reader, output, from));
  ASSIGN_OR_RETURN(const Reduction reduction, reader.ReadOp(op));
  return Operation{
      .signature = {absl::StrFormat("all-reduce (%s) of %d %s", NameOf(op),
                                    input->count, reader.Kind())},
      .buffers = reader.all(),
      .run =
          [=](Context& context) {
            return context.backend.AllReduce(from, to, reduction);
          },
      .piggyback = Piggyback{from.size(), from, 0, {to}, reduction}};
}

absl::StatusOr<Operation> PlanReduce(const GroupMembers& members,
                                     const muster_buffer* input,
                                     const muster_buffer* output, muster_op op,
                                     int dst) {
  BufferReader reader;
  ASSIGN_OR_RETURN(const int root, PositionOf(members, dst, "destination"));
  ASSIGN_OR_RETURN(const ConstBytes from, reader.Read(input, "input"));
  Bytes to;
  if (members.own_rank() == dst) {
    ASSIGN_OR_RETURN(to, ReadOutput(reader, output, from));
  }
  ASSIGN_OR_RETURN(const Reduction reduction, reader.ReadOp(op));
  return Operation{
      .signature = {absl::StrFormat("reduce (%s) of %d %s to rank %d",
                                    NameOf(op), input->count, reader.Kind(),
                                    dst)},
      .buffers = reader.all(),
      .run =
          [=](Context& context) {
            return context.backend.Reduce(from, to, reduction, root);
          },
      .piggyback = Piggyback{from.size(), from, 0, {to}, reduction}};
}

absl::StatusOr<Operation> PlanReduceScatter(const GroupMembers& members,
                                            BufferList inputs,
                                            const muster_buffer* output,
                                            muster_op op) {
  BufferReader reader;
  ASSIGN_OR_RETURN(const Bytes to, reader.Read(output, "output"));
  ASSIGN_OR_RETURN(const std::vector<Bytes> parts,
                   reader.ReadParts(inputs, members.size(), "input"));
  if (const Bytes own = parts[members.own_position()];
      own.size() != to.size()) {
    return Invalid(
        "This rank's part of the input has %d elements, but the output has %d.",
        reader.Count(own), output->count);
  }
  ASSIGN_OR_RETURN(const Reduction reduction, reader.ReadOp(op));
  return Operation{
      .signature = {absl::StrFormat("reduce-scatter (%s) of %s", NameOf(op),
                                    Describe(parts, reader))},
      .buffers = reader.all(),
      .run = [=](Context& context) {
        return HaveOneSize(parts)
                   ? ReduceEqualParts(context, parts, to, reduction)
                   : ReduceUnequalParts(context, parts, to, reduction);
      }};
}

}  // namespace muster::worker
