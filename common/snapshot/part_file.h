// A part's bytes, which begin a file in memory or on a disk. Everything here
// blocks. The bytes are read and not mapped, or they would count as the
// reader's own when the kernel picks a process to kill.
#ifndef COMMON_SNAPSHOT_PART_FILE_H_
#define COMMON_SNAPSHOT_PART_FILE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace muster {

inline constexpr size_t kDigestBytes = 16;
// Small enough to stay in the processor's cache.
inline constexpr size_t kChunkBytes = size_t{256} << 10;

// "Cannot ACTION PATH: REASON", from errno. NotFound if the file is missing,
// and ResourceExhausted if the disk is full.
absl::Status FileError(const char* action, const std::string& path);

// DataLoss if the file has fewer than `size` bytes.
absl::Status ReadChunks(int fd, uint64_t size,
                        absl::FunctionRef<absl::Status(std::string_view)> use);

// Leaves the cause of a failure in errno.
bool WriteAt(int fd, uint64_t offset, std::string_view bytes);

// XXH3's 128 bits, in the order in which `xxhsum -H2` prints them.
absl::StatusOr<std::string> DigestOf(int fd, uint64_t size);

// For names that no other process will choose.
uint64_t RandomBits();

}  // namespace muster

#endif  // COMMON_SNAPSHOT_PART_FILE_H_
