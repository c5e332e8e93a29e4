#include "worker/collectives/arguments.h"

#include <array>
#include <cstdint>
#include <limits>
#include <span>

#include "absl/strings/str_cat.h"
#include "common/host_list.h"
#include "common/status_macros.h"
#include "worker/collectives/operation.h"

namespace muster::worker {
namespace {

// In the order of the enums' values, which start at 1.
constexpr std::array kTypeNames = {"float16", "bfloat16", "float32",
                                   "float64", "int8",     "uint8",
                                   "int32",   "int64",    "bool"};
constexpr std::array kOpNames = {"sum", "average", "product", "min", "max"};

std::string KindOf(const muster_buffer& buffer) {
  return absl::StrCat(NameOf(buffer.dtype), " on ", NameOf(buffer.memory));
}

}  // namespace

absl::Status CheckMemoryKind(muster_memory memory) {
  if (memory == MUSTER_HOST || memory == MUSTER_GPU) return absl::OkStatus();
  return Invalid("Memory %d is neither MUSTER_HOST nor MUSTER_GPU.",
                 static_cast<int>(memory));
}

absl::StatusOr<int> PositionOf(const GroupMembers& members, int rank,
                               const char* role) {
  if (const int position = members.PositionOf(rank); position >= 0) {
    return position;
  }
  return Invalid("The %s is rank %d, but must be one of the group's ranks, %s.",
                 role, rank,
                 FoldNumbers({members.ranks().begin(), members.ranks().end()}));
}

const char* NameOf(muster_memory memory) {
  return memory == MUSTER_GPU ? "the GPU" : "the host";
}

const char* NameOf(muster_op op) { return kOpNames.at(op - 1); }

const char* NameOf(muster_dtype type) { return kTypeNames.at(type - 1); }

absl::StatusOr<Bytes> BufferReader::Read(const muster_buffer* buffer,
                                         const char* name) {
  if (buffer == nullptr) return Invalid("The %s is NULL.", name);
  RETURN_IF_ERROR(CheckMemoryKind(buffer->memory));
  const size_t element = ElementSize(buffer->dtype);
  if (element == 0) {
    return Invalid("The %s has type %d, which is not a muster_dtype.", name,
                   static_cast<int>(buffer->dtype));
  }
  if (all_.empty()) first_ = *buffer;
  if (buffer->dtype != first_.dtype || buffer->memory != first_.memory) {
    return Invalid(
        "The %s is %s, but another buffer is %s. All must have the same type "
        "and memory.",
        name, KindOf(*buffer), Kind());
  }
  Bytes bytes;
  if (buffer->count != 0) {
    if (buffer->data == nullptr) {
      return Invalid("The %s has %d elements, but its data is NULL.", name,
                     buffer->count);
    }
    if (buffer->count > std::numeric_limits<ptrdiff_t>::max() / element) {
      return Invalid("The %s has %d elements, more than memory can hold.", name,
                     buffer->count);
    }
    if (reinterpret_cast<uintptr_t>(buffer->data) % element != 0) {
      return Invalid("The %s is not aligned to its %d-byte elements.", name,
                     element);
    }
    bytes = {static_cast<std::byte*>(buffer->data), buffer->count * element};
  }
  all_.emplace_back(bytes);
  return bytes;
}

absl::StatusOr<std::vector<Bytes>> BufferReader::ReadParts(BufferList list,
                                                           int group_size,
                                                           const char* name) {
  if (list.buffers == nullptr) list.count = 0;
  std::vector<Bytes> parts;
  if (list.count == static_cast<size_t>(group_size)) {
    for (const muster_buffer& buffer : std::span(list.buffers, list.count)) {
      ASSIGN_OR_RETURN(parts.emplace_back(), Read(&buffer, name));
    }
    return parts;
  }
  if (list.count != 1) {
    return Invalid(
        "There are %d %ss for %d ranks. Pass one for each rank, or one to be "
        "cut into equal parts.",
        list.count, name, group_size);
  }
  ASSIGN_OR_RETURN(const Bytes whole, Read(list.buffers, name));
  if (Count(whole) % group_size != 0) {
    return Invalid(
        "The %s has %d elements, which cannot be cut into %d equal parts.",
        name, Count(whole), group_size);
  }
  const size_t size = whole.size() / group_size;
  for (int i = 0; i < group_size; ++i) {
    parts.push_back(whole.subspan(i * size, size));
  }
  return parts;
}

// Bool is reduced as bytes, where a sum would wrap at 256.
absl::StatusOr<Reduction> BufferReader::ReadOp(muster_op op) const {
  if (op < MUSTER_SUM || op > MUSTER_MAX) {
    return Invalid("Operation %d is not a muster_op.", static_cast<int>(op));
  }
  if (first_.dtype == MUSTER_BOOL) {
    if (op == MUSTER_AVERAGE) {
      return Invalid("Bool has no average. Use a number type.");
    }
    op = op == MUSTER_SUM || op == MUSTER_MAX ? MUSTER_MAX : MUSTER_MIN;
  }
  return Reduction{first_.dtype, op};
}

size_t BufferReader::Count(ConstBytes bytes) const {
  return bytes.size() / std::max<size_t>(ElementSize(first_.dtype), 1);
}

std::string BufferReader::Kind() const { return KindOf(first_); }

}  // namespace muster::worker
