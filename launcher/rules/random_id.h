#ifndef LAUNCHER_RULES_RANDOM_ID_H_
#define LAUNCHER_RULES_RANDOM_ID_H_

#include <unistd.h>

#include <cstdint>
#include <cstdlib>

namespace muster {

// From the kernel, and never 0.
inline uint64_t RandomId() {
  uint64_t id = 0;
  if (getentropy(&id, sizeof id) != 0) std::abort();
  return id | 1;
}

}  // namespace muster

#endif  // LAUNCHER_RULES_RANDOM_ID_H_
