// What the kernel says about memory.
#ifndef COMMON_MEMORY_H_
#define COMMON_MEMORY_H_

#include <sys/types.h>

#include <cstdint>
#include <string>

namespace muster {

// How many more bytes this process can use before the kernel kills something:
// the least that the machine or any cgroup above it has left. File pages count
// as free. `root` is for tests.
uint64_t AvailableMemory(const std::string& root = "");

// By how much a process has ever been larger than it is now.
uint64_t TransientMemory(pid_t pid);

// How many processes the kernel has killed for lack of memory: in this cgroup
// where that is known, or else on the machine.
uint64_t OutOfMemoryKills();

}  // namespace muster

#endif  // COMMON_MEMORY_H_
