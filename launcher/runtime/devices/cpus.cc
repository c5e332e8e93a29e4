#include "launcher/runtime/devices/cpus.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <numeric>

namespace muster {

std::vector<int> UsableCpus() {
  // The kernel refuses a mask smaller than its own, whose size it does not say.
  constexpr size_t kMostSets = 1024;
  for (size_t sets = 1; sets <= kMostSets; sets *= 2) {
    std::vector<cpu_set_t> mask(sets);
    const size_t bytes = sets * sizeof(cpu_set_t);
    if (sched_getaffinity(0, bytes, mask.data()) != 0) {
      if (errno == EINVAL) continue;
      break;
    }
    std::vector<int> cpus;
    for (size_t cpu = 0; cpu < sets * CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET_S(cpu, bytes, mask.data())) {
        cpus.push_back(static_cast<int>(cpu));
      }
    }
    return cpus;
  }
  // A sandbox may forbid the call.
  std::vector<int> cpus(std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L));
  std::iota(cpus.begin(), cpus.end(), 0);
  return cpus;
}

int UsableCpuCount() { return static_cast<int>(UsableCpus().size()); }

}  // namespace muster
