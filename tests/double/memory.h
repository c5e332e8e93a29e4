#ifndef TESTS_DOUBLE_MEMORY_H_
#define TESTS_DOUBLE_MEMORY_H_

// Device and pinned memory. A device pointer is an address that faults, with
// the bytes kept elsewhere. No address is handed out twice.

#include <cstddef>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "tests/double/streams.h"
#include "worker/nccl/abi/cuda.h"

namespace muster::doubles {

// Fills memory whose content is undefined.
inline constexpr char kPoison = '\xfd';

struct Allocation;

struct Span {
  Allocation* allocation = nullptr;  // Null for pageable memory.
  char* begin = nullptr;
  size_t bytes = 0;

  bool Overlaps(const Span& other) const {
    return bytes > 0 && other.bytes > 0 && begin < other.begin + other.bytes &&
           other.begin < begin + bytes;
  }
};

enum class Access { kRead, kWrite };

struct Allocation {
  struct Use {
    Span span;
    Access access;
    Position position;
    std::optional<std::string> expected;  // What a pinned source must keep.
  };
  struct HiddenWrite {
    Span span;
    std::string data;
  };

  cuda::MemoryType type;
  int device = 0;
  char* begin = nullptr;
  size_t bytes = 0;
  bool freed = false;
  std::string device_data;
  std::list<Use> uses;  // By work that the host has not observed.
  std::list<HiddenWrite> hidden_writes;
};

// Returns null if there is not enough memory.
void* Allocate(cuda::MemoryType type, int device, size_t bytes);

// Returns false, after a report, if `pointer` must not be freed now.
bool Release(cuda::MemoryType type, void* pointer);

// The allocation, freed or not, that `pointer` is in or just beyond; or null.
Allocation* FindAllocation(const void* pointer);

// Reports a null, freed or too short buffer and returns nothing.
std::optional<Span> Resolve(const void* pointer, size_t bytes);

// Notes that the work just enqueued at `position` uses `span`. Reports a race
// with another stream now, and one with the host when the work is observed.
void Claim(const Span& span, Access access, Position position);

// Memory as running work sees it. What it writes to pinned memory looks like
// poison to the host until `position` is observed.
std::string Read(const Span& span);
void Write(const Span& span, std::string data, Position position);

}  // namespace muster::doubles

#endif  // TESTS_DOUBLE_MEMORY_H_
