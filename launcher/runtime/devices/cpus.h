#ifndef LAUNCHER_RUNTIME_DEVICES_CPUS_H_
#define LAUNCHER_RUNTIME_DEVICES_CPUS_H_

#include <vector>

namespace muster {

// The CPUs in this thread's affinity mask, in rising order. Never empty.
std::vector<int> UsableCpus();

int UsableCpuCount();

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_DEVICES_CPUS_H_
