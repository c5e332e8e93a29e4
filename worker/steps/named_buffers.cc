#include "worker/steps/named_buffers.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "common/unicode.h"
#include "worker/collectives/arguments.h"
#include "worker/collectives/operation.h"
#include "worker/core/polling.h"
#include "worker/nccl/libraries.h"
#include "worker/nccl/streams.h"

namespace muster::worker {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little);

// safetensors' names, in the order of muster_dtype's values.
constexpr std::array kTypeNames = {"F16", "BF16", "F32", "F64", "I8",
                                   "U8",  "I32",  "I64", "BOOL"};
constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr size_t kAlignment = 64;

// On a GPU it follows the work on the legacy default stream, and on all streams
// that synchronize with that.
absl::Status Copy(void* to, const void* from, size_t size,
                  muster_memory memory) {
  if (size == 0) return absl::OkStatus();
  if (memory == MUSTER_HOST) {
    std::memcpy(to, from, size);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const CudaLibrary* cuda, LoadCuda());
  RETURN_IF_ERROR(cuda->Check(
      cuda->memcpy_async(to, from, size, cuda::MemcpyKind::kDefault, nullptr),
      "copy a buffer of the state"));
  for (const Clock::time_point began = Clock::now();; Pause(began)) {
    ASSIGN_OR_RETURN(const bool done,
                     IsReady(*cuda, cuda->stream_query(nullptr)));
    if (done) return absl::OkStatus();
  }
}

// Not an object if the part is no safetensors file.
json HeaderOf(std::span<const std::byte> part) {
  uint64_t length = 0;
  if (part.size() < kLengthBytes) return {};
  std::memcpy(&length, part.data(), kLengthBytes);
  if (length > part.size() - kLengthBytes) return {};
  return json::parse(
      std::string_view(
          reinterpret_cast<const char*>(part.data()) + kLengthBytes, length),
      nullptr, /*allow_exceptions=*/false);
}

// "F32[1024]"
std::string Describe(const json& header, const std::string& name) {
  if (!header.is_object() || !header.contains(name)) return "absent";
  const json& entry = header[name];
  if (!entry.is_object()) return entry.dump();
  return absl::StrCat(entry.value("dtype", "?"),
                      entry.value("shape", json()).dump());
}

}  // namespace

absl::StatusOr<NamedBuffers> NamedBuffers::From(
    std::span<const muster_state> state) {
  NamedBuffers buffers;
  std::set<std::string> names = {"__metadata__", ""};
  for (const muster_state& one : state) {
    const std::string name = one.name != nullptr ? one.name : "";
    if (!IsUtf8(name) || !names.insert(name).second) {
      return Invalid(
          "Each buffer of the state needs a name of its own, in UTF-8. '%s' "
          "is none.",
          name);
    }
    const std::string role = absl::StrFormat("buffer '%s'", name);
    ASSIGN_OR_RETURN(const Bytes bytes,
                     BufferReader().Read(&one.buffer, role.c_str()));
    buffers.parts_[one.shared != 0 ? 1 : 0].entries.push_back(
        {name, one.buffer, bytes.size()});
  }
  for (Part& part : buffers.parts_) LayOut(part);
  return buffers;
}

void NamedBuffers::LayOut(Part& part) {
  // The format allows no gaps, so this order is what aligns the elements.
  std::ranges::sort(part.entries, {}, [](const Entry& entry) {
    return std::pair(kAlignment - ElementSize(entry.buffer.dtype), entry.name);
  });
  json header = json::object();
  for (Entry& entry : part.entries) {
    entry.offset = std::exchange(part.size, part.size + entry.size);
    header[entry.name] = {{"dtype", kTypeNames.at(entry.buffer.dtype - 1)},
                          {"shape", json::array({entry.buffer.count})},
                          {"data_offsets", {entry.offset, part.size}}};
  }
  part.header = std::string(kLengthBytes, '\0') + header.dump();
  part.header.append(-part.header.size() % kAlignment, ' ');
  const uint64_t length = part.header.size() - kLengthBytes;
  std::memcpy(part.header.data(), &length, kLengthBytes);
  part.size += part.header.size();
}

absl::Status NamedBuffers::CheckFits(const Part& part,
                                     std::span<const std::byte> saved) {
  const auto own = std::as_bytes(std::span(part.header));
  if (saved.size() == part.size &&
      std::ranges::equal(own, saved.first(own.size()))) {
    return absl::OkStatus();
  }
  const json ours = HeaderOf(own);
  const json theirs = HeaderOf(saved);
  std::string difference = "It was saved by another kind of program";
  for (const json& header : {theirs, ours}) {
    if (!header.is_object() || theirs.contains("__metadata__")) break;
    for (const auto& [name, entry] : header.items()) {
      if (Describe(ours, name) == Describe(theirs, name)) continue;
      difference = absl::StrFormat(
          "The %s buffer '%s' was %s, and is now %s",
          part.name == std::string_view(kSharedPart) ? "shared" : "per-rank",
          name, Describe(theirs, name), Describe(ours, name));
    }
  }
  return absl::FailedPreconditionError(
      absl::StrCat("The saved state does not fit. ", difference,
                   ". Undo that change, or start afresh in another folder."));
}

absl::Status NamedBuffers::Restore(SavedState& saved, int rank) const {
  std::array<std::span<const std::byte>, 2> bytes;
  for (size_t i = 0; i < parts_.size(); ++i) {
    const auto read = saved.Read(rank, parts_[i].name);
    if (!absl::IsNotFound(read.status())) RETURN_IF_ERROR(read.status());
    if (read.ok()) bytes[i] = *read;
    RETURN_IF_ERROR(CheckFits(parts_[i], bytes[i]));
  }
  for (size_t i = 0; i < parts_.size(); ++i) {
    const std::byte* data = bytes[i].data() + parts_[i].header.size();
    for (const Entry& entry : parts_[i].entries) {
      RETURN_IF_ERROR(Copy(entry.buffer.data, data + entry.offset, entry.size,
                           entry.buffer.memory));
    }
  }
  return absl::OkStatus();
}

absl::Status NamedBuffers::Save(Loop& loop) const {
  for (const Part& part : parts_) {
    ASSIGN_OR_RETURN(void* room, loop.Reserve(part.name, part.size));
    if (room == nullptr) return absl::OkStatus();
    char* data = std::ranges::copy(part.header, static_cast<char*>(room)).out;
    for (const Entry& entry : part.entries) {
      RETURN_IF_ERROR(Copy(data + entry.offset, entry.buffer.data, entry.size,
                           entry.buffer.memory));
    }
  }
  return loop.Commit();
}

}  // namespace muster::worker
