// The double's libcuda: the driver's version, and which GPUs there are.

#include <algorithm>
#include <atomic>
#include <string>
#include <utility>

#include "tests/double/devices.h"
#include "tests/double/settings.h"

namespace muster::doubles {
namespace {

constexpr int kSuccess = 0;
constexpr int kNotInitialized = 3;
constexpr int kNoDevice = 100;
constexpr int kInvalidDevice = 101;

std::atomic<bool> initialized = false;

int CheckDevice(int device) {
  if (!initialized) return kNotInitialized;
  return device >= 0 && std::cmp_less(device, VisibleGpus().size())
             ? kSuccess
             : kInvalidDevice;
}

}  // namespace

extern "C" {

int cuDriverGetVersion(int* version) {
  *version = GetSettings().driver_version;
  return kSuccess;
}

int cuInit(unsigned /*flags*/) {
  if (GetSettings().cuda_error != 0) return GetSettings().cuda_error;
  if (VisibleGpus().empty()) return kNoDevice;
  initialized = true;
  return kSuccess;
}

int cuDeviceGetCount(int* count) {
  if (!initialized) return kNotInitialized;
  *count = static_cast<int>(VisibleGpus().size());
  return kSuccess;
}

int cuDeviceGet(int* device, int index) {
  *device = index;
  return CheckDevice(index);
}

int cuDeviceGetUuid_v2(char* uuid, int device) {
  if (const int error = CheckDevice(device)) return error;
  std::string digits = GpuUuid(VisibleGpus()[device]).substr(4);
  std::erase(digits, '-');
  for (size_t i = 0; i < digits.size() / 2; ++i) {
    uuid[i] = static_cast<char>(std::stoi(digits.substr(2 * i, 2), {}, 16));
  }
  return kSuccess;
}

}  // extern "C"
}  // namespace muster::doubles
