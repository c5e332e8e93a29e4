#ifndef WORKER_CORE_COPY_BYTES_H_
#define WORKER_CORE_COPY_BYTES_H_

#include <cstddef>
#include <cstring>
#include <span>

namespace muster::worker {

// Copies to the start of `to`. Not std::ranges::copy, which in g++ 12 copies
// const bytes one at a time.
inline void CopyBytes(std::span<const std::byte> from,
                      std::span<std::byte> to) {
  if (!from.empty()) std::memmove(to.data(), from.data(), from.size());
}

}  // namespace muster::worker

#endif  // WORKER_CORE_COPY_BYTES_H_
