#include "worker/group.h"

#include <cstdint>
#include <cstdlib>
#include <limits>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "worker/gloo/backend.h"
#include "worker/nccl/backend.h"

namespace muster::worker {
namespace {

template <typename... Args>
absl::Status Invalid(const absl::FormatSpec<Args...>& format,
                     const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

absl::Status CheckMemoryKind(muster_memory memory) {
  if (memory == MUSTER_HOST || memory == MUSTER_GPU) return absl::OkStatus();
  return Invalid("Memory %d is neither MUSTER_HOST nor MUSTER_GPU.",
                 static_cast<int>(memory));
}

absl::StatusOr<Bytes> BytesOf(const muster_buffer* buffer, const char* name) {
  if (buffer == nullptr) return Invalid("The %s is NULL.", name);
  RETURN_IF_ERROR(CheckMemoryKind(buffer->memory));
  const size_t element = ElementSize(buffer->dtype);
  if (element == 0) {
    return Invalid("The %s has type %d, which is no muster_dtype.", name,
                   static_cast<int>(buffer->dtype));
  }
  if (buffer->count == 0) return Bytes();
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
  return Bytes(static_cast<std::byte*>(buffer->data), buffer->count * element);
}

// Checks that `input` is `parts` buffers like `output`.
absl::Status CheckFit(const muster_buffer& input, const muster_buffer& output,
                      size_t parts) {
  if (input.dtype != output.dtype || input.memory != output.memory) {
    return Invalid("Input and output must have the same type and memory.");
  }
  if (input.count % parts != 0 || input.count / parts != output.count) {
    return Invalid("The input has %d elements, but must have %s%d.",
                   input.count, parts == 1 ? "" : absl::StrCat(parts, " x "),
                   output.count);
  }
  return absl::OkStatus();
}

// Bool is reduced as bytes, where a sum would wrap at 256.
absl::StatusOr<muster_op> OpForType(muster_op op, muster_dtype dtype) {
  const bool logical = dtype == MUSTER_BOOL;
  switch (op) {
    case MUSTER_SUM:
      return logical ? MUSTER_MAX : op;
    case MUSTER_PRODUCT:
      return logical ? MUSTER_MIN : op;
    case MUSTER_AVERAGE:
      if (logical) return Invalid("Bool has no average. Use a number type.");
      return op;
    case MUSTER_MIN:
    case MUSTER_MAX:
      return op;
  }
  return Invalid("Operation %d is no muster_op.", static_cast<int>(op));
}

absl::StatusOr<std::vector<ConstBytes>> PartsOf(const muster_bytes* objects,
                                                size_t count, int src,
                                                size_t ranks) {
  if (objects == nullptr) count = 0;
  if (count != ranks) {
    return Invalid(
        "Rank %d, the source, passed %d objects, but must pass one for each "
        "of %d ranks.",
        src, count, ranks);
  }
  std::vector<ConstBytes> parts;
  for (const muster_bytes& object : std::span(objects, count)) {
    if (object.data == nullptr && object.size != 0) {
      return Invalid(
          "Object %d of rank %d, the source, has a size but no data.",
          parts.size(), src);
    }
    parts.emplace_back(static_cast<const std::byte*>(object.data), object.size);
  }
  return parts;
}

// Goes ahead of each object. A source that refuses its own input sends the
// reason in place of the objects.
struct ObjectHeader {
  uint64_t size = 0;
  uint64_t refused = 0;
};

struct Free {
  void operator()(std::byte* data) const { std::free(data); }
};

}  // namespace

absl::Status Group::Barrier(const Call& call) {
  RETURN_IF_ERROR(job_.failure().status());
  return job_.Meet({.name = "barrier"}, call.deadline).status();
}

absl::Status Group::AllReduce(const muster_buffer* input,
                              const muster_buffer* output, muster_op op,
                              const Call& call) {
  ASSIGN_OR_RETURN(const ConstBytes from, BytesOf(input, "input"));
  ASSIGN_OR_RETURN(const Bytes to, BytesOf(output, "output"));
  RETURN_IF_ERROR(CheckFit(*input, *output, 1));
  if (from.data() != to.data() && Overlap(from, to)) {
    return Invalid("Input and output must be the same or not overlap.");
  }
  ASSIGN_OR_RETURN(op, OpForType(op, output->dtype));
  return Use(output->memory, {from, to}, call, [&](Backend& backend) {
    return backend.AllReduce(from, to, output->dtype, op, call);
  });
}

absl::Status Group::Broadcast(const muster_buffer* buffer, int src,
                              const Call& call) {
  ASSIGN_OR_RETURN(const Bytes bytes, BytesOf(buffer, "buffer"));
  RETURN_IF_ERROR(CheckSource(src));
  return Use(buffer->memory, {bytes}, call, [&](Backend& backend) {
    return backend.Broadcast(bytes, src, call);
  });
}

absl::Status Group::Scatter(const muster_buffer* input,
                            const muster_buffer* output, int src,
                            const Call& call) {
  ASSIGN_OR_RETURN(const Bytes to, BytesOf(output, "output"));
  RETURN_IF_ERROR(CheckSource(src));
  ConstBytes from;
  std::vector<ConstBytes> parts;
  if (rank() == src) {
    ASSIGN_OR_RETURN(from, BytesOf(input, "input"));
    RETURN_IF_ERROR(CheckFit(*input, *output, size()));
    for (int i = 0; i < size(); ++i) {
      parts.push_back(from.subspan(i * to.size(), to.size()));
    }
  }
  return Use(output->memory, {from, to}, call, [&](Backend& backend) {
    return backend.Scatter(parts, to, src, call);
  });
}

absl::StatusOr<muster_bytes> Group::ScatterObject(const muster_bytes* objects,
                                                  size_t count, int src,
                                                  muster_memory via,
                                                  const Call& call) {
  RETURN_IF_ERROR(CheckMemoryKind(via));
  RETURN_IF_ERROR(CheckSource(src));
  std::string refusal;
  std::vector<ConstBytes> parts;
  std::vector<ObjectHeader> headers;
  std::vector<ConstBytes> header_parts;
  if (rank() == src) {
    if (auto checked = PartsOf(objects, count, src, size()); checked.ok()) {
      parts = *std::move(checked);
    } else {
      refusal = std::string(checked.status().message());
      parts.assign(size(), std::as_bytes(std::span(refusal)));
    }
    for (const ConstBytes part : parts) {
      headers.push_back({part.size(), refusal.empty() ? 0U : 1U});
    }
    for (const ObjectHeader& header : headers) {
      header_parts.push_back(std::as_bytes(std::span(&header, 1)));
    }
  }

  ObjectHeader header;
  std::unique_ptr<std::byte, Free> data;
  RETURN_IF_ERROR(Use(via, {}, call, [&](Backend& backend) {
    RETURN_IF_ERROR(backend.ScatterFromHost(
        header_parts, std::as_writable_bytes(std::span(&header, 1)), src,
        call));
    if (header.size != 0) {
      data.reset(static_cast<std::byte*>(std::malloc(header.size)));
      if (data == nullptr) {
        return absl::ResourceExhaustedError(absl::StrFormat(
            "There is no memory for an object of %d bytes.", header.size));
      }
    }
    return backend.ScatterFromHost(parts, {data.get(), header.size}, src, call);
  }));
  if (header.refused != 0) {
    return absl::InvalidArgumentError(
        {reinterpret_cast<const char*>(data.get()), header.size});
  }
  return muster_bytes{data.release(), header.size};
}

void Group::Close(const Deadline& deadline) {
  for (Link* link : {&host_, &gpu_}) {
    if (link->backend != nullptr) link->backend->Close(deadline);
    link->backend.reset();
  }
}

absl::Status Group::CheckSource(int src) const {
  if (src >= 0 && src < size()) return absl::OkStatus();
  return Invalid("The source is rank %d, but ranks go from 0 to %d.", src,
                 size() - 1);
}

absl::Status Group::Use(muster_memory memory,
                        std::initializer_list<ConstBytes> buffers,
                        const Call& call,
                        absl::FunctionRef<absl::Status(Backend&)> work) {
  RETURN_IF_ERROR(job_.failure().status());
  Link& link = memory == MUSTER_GPU ? gpu_ : host_;
  RETURN_IF_ERROR(link.broken);
  const auto fail = [&link](absl::Status error) {
    link.backend.reset();
    link.broken =
        absl::Status(error.code(),
                     absl::StrCat("An earlier call failed: ", error.message()));
    return error;
  };
  if (link.backend == nullptr) {
    auto connected = memory == MUSTER_GPU ? ConnectNccl(job_, call.deadline)
                                          : ConnectGloo(job_, call.deadline);
    if (!connected.ok()) return fail(connected.status());
    link.backend = *std::move(connected);
  }
  for (const ConstBytes bytes : buffers) {
    RETURN_IF_ERROR(link.backend->CheckMemory(bytes));
  }
  absl::Status status = work(*link.backend);
  return status.ok() ? status : fail(std::move(status));
}

}  // namespace muster::worker
