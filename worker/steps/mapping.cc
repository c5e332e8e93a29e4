#include "worker/steps/mapping.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

#include "common/snapshot/part_file.h"

namespace muster::worker {

absl::StatusOr<std::span<std::byte>> Mappings::Map(int fd) {
  struct stat facts = {};
  if (fstat(fd, &facts) != 0) return FileError("map", "a part of the state");
  const std::pair file(facts.st_dev, facts.st_ino);
  if (const auto known = std::ranges::find(mappings_, file, &Mapping::file);
      known != mappings_.end()) {
    mappings_.splice(mappings_.begin(), mappings_, known);
    return known->bytes;
  }
  const auto size = static_cast<size_t>(facts.st_size);
  void* data =
      mmap(nullptr, size, protection_, MAP_SHARED | MAP_POPULATE, fd, 0);
  if (data == MAP_FAILED) return FileError("map", "a part of the state");
  madvise(data, size, MADV_DONTFORK);
  madvise(data, size, MADV_DONTDUMP);
  if (mappings_.size() == limit_) DropOldest();
  mappings_.push_front({file, {static_cast<std::byte*>(data), size}});
  return mappings_.front().bytes;
}

void Mappings::Clear() {
  while (!mappings_.empty()) DropOldest();
}

void Mappings::DropOldest() {
  munmap(mappings_.back().bytes.data(), mappings_.back().bytes.size());
  mappings_.pop_back();
}

}  // namespace muster::worker
