#include <algorithm>
#include <ctime>
#include <fstream>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/time/time.h"
#include "worker/check/arithmetic.h"
#include "worker/check/workload.h"

namespace muster::check {
namespace {

constexpr absl::Duration kTestTime = absl::Milliseconds(20);

absl::Duration ThreadTime() {
  timespec time = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

// ARM's kernels give only a number.
std::string CpuModel() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const bool is_number = line.starts_with("CPU part");
    if (!is_number && !line.starts_with("model name")) continue;
    line.erase(0, line.find(':') + 1);
    absl::StripAsciiWhitespace(&line);
    return is_number ? "CPU part " + line : line;
  }
  return "an unknown CPU";
}

}  // namespace

DeviceFigures MeasureCpu() {
  DeviceFigures cpu = {.name = "CPU", .model = CpuModel()};
  const absl::Duration end = ThreadTime() + kTestTime;
  // Some sandboxes count CPU time in ticks, so time several blocks together.
  for (absl::Duration start = ThreadTime(); start < end; start = ThreadTime()) {
    int blocks = 0;
    absl::Duration time;
    for (; time < kTestTime / 8; time = ThreadTime() - start, ++blocks) {
      cpu.correct = IsRight(ComputeBlock()) && cpu.correct;
    }
    cpu.operations_per_second =
        std::max(cpu.operations_per_second,
                 blocks * kOperationsPerBlock / absl::ToDoubleSeconds(time));
  }
  return cpu;
}

}  // namespace muster::check
