#ifndef WORKER_STEPS_MAPPING_H_
#define WORKER_STEPS_MAPPING_H_

#include <sys/types.h>

#include <cstddef>
#include <list>
#include <span>
#include <utility>

#include "absl/status/statusor.h"

namespace muster::worker {

// Whole files, mapped until Clear. A forked child gets none of them.
class Mappings {
 public:
  // `protection` is mmap's. Past `limit` files, the least recently used goes.
  Mappings(int protection, size_t limit)
      : protection_(protection), limit_(limit) {}
  Mappings(const Mappings&) = delete;
  Mappings& operator=(const Mappings&) = delete;
  ~Mappings() { Clear(); }

  // A file that is still mapped costs nothing, and its pages no faults.
  absl::StatusOr<std::span<std::byte>> Map(int fd);
  void Clear();

 private:
  struct Mapping {
    std::pair<dev_t, ino_t> file;
    std::span<std::byte> bytes;
  };

  void DropOldest();

  const int protection_;
  const size_t limit_;
  std::list<Mapping> mappings_;  // the most recently used first
};

}  // namespace muster::worker

#endif  // WORKER_STEPS_MAPPING_H_
