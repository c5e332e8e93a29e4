#include "tests/double/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "tests/double/engine.h"
#include "tests/double/report.h"

namespace muster::doubles {
namespace {

constexpr size_t kMaxBytes = size_t{4} << 30;
// Reserved after each allocation, so that an overrun is not taken for pageable.
constexpr size_t kGuardBytes = 4096;
constexpr int kMapFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

bool OnDevice(const Allocation& allocation) {
  return allocation.type == cuda::MemoryType::kDevice;
}

std::map<const void*, Allocation>& Allocations() {
  static auto* const allocations = [] {
    AtCleanExit([] {
      for (const auto& [begin, allocation] : Allocations()) {
        if (allocation.freed) continue;
        ReportLeak(absl::StrCat(allocation.bytes, " bytes of ",
                                OnDevice(allocation) ? "device" : "pinned",
                                " memory"));
      }
    });
    return new std::map<const void*, Allocation>;
  }();
  return *allocations;
}

char* Storage(const Span& span) {
  Allocation* allocation = span.allocation;
  if (allocation == nullptr || !OnDevice(*allocation)) return span.begin;
  return allocation->device_data.data() + (span.begin - allocation->begin);
}

}  // namespace

void* Allocate(cuda::MemoryType type, int device, size_t bytes) {
  if (bytes > kMaxBytes) return nullptr;
  void* begin = mmap(nullptr, bytes + kGuardBytes, PROT_NONE, kMapFlags, -1, 0);
  if (begin == MAP_FAILED) return nullptr;
  Allocation& allocation = Allocations()[begin];
  allocation = {type, device, static_cast<char*>(begin), bytes};
  if (OnDevice(allocation)) {
    allocation.device_data.assign(bytes, kPoison);
  } else {
    mprotect(begin, bytes, PROT_READ | PROT_WRITE);
    std::memset(begin, kPoison, bytes);
  }
  return begin;
}

bool Release(cuda::MemoryType type, void* pointer) {
  Allocation* allocation = FindAllocation(pointer);
  if (allocation == nullptr || allocation->begin != pointer ||
      allocation->type != type) {
    return Reject(false, "not a pointer from the matching allocator");
  }
  if (allocation->freed) return Reject(false, "double free");
  if (!allocation->uses.empty()) return Reject(false, "buffer is in flight");
  if (HasOpenCollective(allocation->device)) {
    return Reject(false, "free may block behind an unfinished collective");
  }
  allocation->freed = true;
  std::string().swap(allocation->device_data);
  // Gives the pages back but keeps the address.
  return mmap(pointer, allocation->bytes, PROT_NONE, kMapFlags | MAP_FIXED, -1,
              0) != MAP_FAILED;
}

Allocation* FindAllocation(const void* pointer) {
  const auto after = Allocations().upper_bound(pointer);
  if (after == Allocations().begin()) return nullptr;
  Allocation& allocation = std::prev(after)->second;
  return pointer < allocation.begin + allocation.bytes + kGuardBytes
             ? &allocation
             : nullptr;
}

std::optional<Span> Resolve(const void* pointer, size_t bytes) {
  if (bytes == 0) return Span{};
  if (pointer == nullptr) return Reject(std::nullopt, "null buffer");
  const Span span = {FindAllocation(pointer),
                     static_cast<char*>(const_cast<void*>(pointer)), bytes};
  const Allocation* allocation = span.allocation;
  if (allocation == nullptr) return span;
  if (allocation->freed) return Reject(std::nullopt, "freed buffer");
  const size_t offset = span.begin - allocation->begin;
  if (bytes > allocation->bytes || offset > allocation->bytes - bytes) {
    return Reject(std::nullopt,
                  absl::StrCat("buffer is too short: ", bytes, " bytes at ",
                               offset, " of ", allocation->bytes));
  }
  return span;
}

void Claim(const Span& span, Access access, Position position) {
  Allocation* allocation = span.allocation;
  if (allocation == nullptr) return;
  bool only_read = access == Access::kRead;
  for (Allocation::Use& use : allocation->uses) {
    if (!use.span.Overlaps(span)) continue;
    if (access == Access::kRead && use.access == Access::kRead) continue;
    if (!Contains(position.stream->clock, use.position)) {
      ReportMisuse("unordered access to a buffer from two streams");
    }
    // Work changes these bytes, so a change no longer points to the host.
    only_read = false;
    use.expected.reset();
  }
  const auto use =
      allocation->uses.insert(allocation->uses.end(), {span, access, position});
  if (only_read && !OnDevice(*allocation)) use->expected = Read(span);
  WhenObserved(position, [allocation, use] {
    if (use->expected &&
        *use->expected != std::string_view(use->span.begin, use->span.bytes)) {
      ReportMisuse("the host changed a pinned buffer that was in flight");
    }
    allocation->uses.erase(use);
  });
}

std::string Read(const Span& span) {
  if (span.bytes == 0) return "";
  std::string data(Storage(span), span.bytes);
  if (span.allocation == nullptr) return data;
  for (const auto& write : span.allocation->hidden_writes) {
    if (!write.span.Overlaps(span)) continue;
    const char* begin = std::max(span.begin, write.span.begin);
    const char* end =
        std::min(span.begin + span.bytes, write.span.begin + write.span.bytes);
    write.data.copy(data.data() + (begin - span.begin), end - begin,
                    begin - write.span.begin);
  }
  return data;
}

void Write(const Span& span, std::string data, Position position) {
  if (span.bytes == 0) return;
  if (span.allocation == nullptr || OnDevice(*span.allocation)) {
    data.copy(Storage(span), span.bytes);
    return;
  }
  std::memset(span.begin, kPoison, span.bytes);
  auto& hidden = span.allocation->hidden_writes;
  const auto write = hidden.insert(hidden.end(), {span, std::move(data)});
  WhenObserved(position, [&hidden, write] {
    write->data.copy(write->span.begin, write->span.bytes);
    hidden.erase(write);
  });
}

}  // namespace muster::doubles
