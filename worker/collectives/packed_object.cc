// A compressed object is a row of blocks, each after its length. Blocks let a
// call end at its deadline, and lift LZ4's limit of 2 GB.
#include "worker/collectives/packed_object.h"

#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"

namespace muster::worker {
namespace {

using BlockLength = uint32_t;

constexpr size_t kBlockBytes = size_t{8} << 20;

// Returns the length of the result, or nullopt if it does not fit.
std::optional<size_t> Compress(muster_codec codec, ConstBytes from, Bytes to) {
  if (codec == MUSTER_ZSTD) {
    const size_t size = ZSTD_compress(to.data(), to.size(), from.data(),
                                      from.size(), /*compressionLevel=*/1);
    return ZSTD_isError(size) != 0 ? std::nullopt : std::optional(size);
  }
  const int size = LZ4_compress_default(
      reinterpret_cast<const char*>(from.data()),
      reinterpret_cast<char*>(to.data()), static_cast<int>(from.size()),
      static_cast<int>(std::min(to.size(), 2 * kBlockBytes)));
  return size > 0 ? std::optional<size_t>(size) : std::nullopt;
}

// Whether it filled `to` exactly.
bool Decompress(uint32_t codec, ConstBytes from, Bytes to) {
  if (codec == MUSTER_ZSTD) {
    return ZSTD_decompress(to.data(), to.size(), from.data(), from.size()) ==
           to.size();
  }
  return codec == MUSTER_LZ4 && from.size() <= 2 * kBlockBytes &&
         LZ4_decompress_safe(reinterpret_cast<const char*>(from.data()),
                             reinterpret_cast<char*>(to.data()),
                             static_cast<int>(from.size()),
                             static_cast<int>(to.size())) == std::ssize(to);
}

// Takes the next block off the front.
template <typename Span>
Span NextBlock(Span& rest) {
  const Span block = rest.first(std::min(rest.size(), kBlockBytes));
  rest = rest.subspan(block.size());
  return block;
}

absl::Status MayGoOn(const Call& call) {
  if (!call.deadline.Passed()) return call.failure.status();
  return absl::DeadlineExceededError(absl::StrFormat(
      "An object was still being compressed or decompressed after %s. Raise "
      "the timeout.",
      call.deadline.ToString()));
}

absl::Status Damaged() {
  return absl::DataLossError(
      "An object arrived damaged. Check that all ranks make the same calls "
      "(MUSTER_CHECK=1 does).");
}

}  // namespace

absl::StatusOr<PackedObject> Pack(ConstBytes object, muster_codec codec,
                                  const Call& call) {
  PackedObject packed = {.header = {object.size(), object.size()},
                         .payload = object};
  if (codec == MUSTER_UNCOMPRESSED || object.empty()) return packed;
  ASSIGN_OR_RETURN(Blob storage, Blob::Allocate(object.size()));
  Bytes room = storage.bytes();
  for (ConstBytes rest = object; !rest.empty();) {
    RETURN_IF_ERROR(MayGoOn(call));
    if (room.size() <= sizeof(BlockLength)) return packed;
    const std::optional<size_t> size =
        Compress(codec, NextBlock(rest), room.subspan(sizeof(BlockLength)));
    if (!size) return packed;
    const auto length = static_cast<BlockLength>(*size);
    std::memcpy(room.data(), &length, sizeof length);
    room = room.subspan(sizeof length + length);
  }
  packed.header.codec = codec;
  packed.header.packed_size = object.size() - room.size();
  packed.payload = storage.bytes().first(packed.header.packed_size);
  packed.storage = std::move(storage);
  return packed;
}

absl::StatusOr<Blob> AllocatePayload(const ObjectHeader& header,
                                     uint64_t limit) {
  constexpr uint64_t kLongestRefusal = uint64_t{1} << 20;
  if (header.packed_size > header.size ||
      (header.codec == MUSTER_UNCOMPRESSED &&
       header.packed_size != header.size) ||
      (header.refused != 0 && header.size > kLongestRefusal)) {
    return Damaged();
  }
  if (header.size > limit && header.refused == 0) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "An object of %d bytes is on its way, but this rank's limit is %d. "
        "Give every rank the same max_object_bytes.",
        header.size, limit));
  }
  return Blob::Allocate(header.packed_size);
}

absl::StatusOr<Blob> Unpack(const ObjectHeader& header, Blob payload,
                            const Call& call) {
  if (header.codec == MUSTER_UNCOMPRESSED) return payload;
  ASSIGN_OR_RETURN(Blob object, Blob::Allocate(header.size));
  ConstBytes input = payload.bytes();
  for (Bytes rest = object.bytes(); !rest.empty();) {
    RETURN_IF_ERROR(MayGoOn(call));
    BlockLength length = 0;
    if (input.size() < sizeof length) return Damaged();
    std::memcpy(&length, input.data(), sizeof length);
    input = input.subspan(sizeof length);
    if (length > input.size() ||
        !Decompress(header.codec, input.first(length), NextBlock(rest))) {
      return Damaged();
    }
    input = input.subspan(length);
  }
  if (!input.empty()) return Damaged();
  return object;
}

}  // namespace muster::worker
