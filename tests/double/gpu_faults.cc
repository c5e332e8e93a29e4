#include "tests/double/gpu_faults.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>

#include "tests/double/settings.h"

namespace muster::doubles {
namespace {

std::optional<std::string> FileOf(int gpu) {
  static const auto& folder = *new auto(Variable("DOUBLE_GPU_FAULTS"));
  if (!folder) return std::nullopt;
  return *folder + "/" + std::to_string(gpu);
}

bool Apply(const std::string& line, GpuFaults& faults) {
  while (line == "hang") pause();
  if (line == "lost") return faults.lost = true;
  std::istringstream words(line);
  std::string kind;
  uint64_t number = 0;
  words >> kind;
  if (!(words >> (kind == "clocks" ? std::hex : std::dec) >> number))
    return false;
  if (kind == "xid") {
    faults.xids.push_back(number);
  } else if (kind == "ecc") {
    faults.ecc_errors += number;
  } else if (kind == "clocks") {
    faults.clock_reasons = number;
  } else if (kind == "recovery") {
    faults.recovery_action = number;
  } else {
    return false;
  }
  return true;
}

}  // namespace

GpuFaults ReadGpuFaults(int gpu) {
  GpuFaults faults;
  const std::optional<std::string> path = FileOf(gpu);
  if (!path) return faults;
  std::ifstream file(*path);
  // A line without its end is still being written.
  for (std::string line; std::getline(file, line) && !file.eof();) {
    if (Apply(line, faults)) continue;
    std::fprintf(stderr, "double: '%s' in %s is no fault\n", line.c_str(),
                 path->c_str());
    std::abort();
  }
  return faults;
}

void MarkGpuWatched(int gpu) {
  if (const auto path = FileOf(gpu)) std::ofstream(*path + ".watched").close();
}

}  // namespace muster::doubles
