#include "common/cuda_uuids.h"

#include <dlfcn.h>

#include <array>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "common/cuda_libraries.h"
#include "common/status_macros.h"

namespace muster {
namespace {

template <typename... Arguments>
absl::Status CallDriver(void* driver, const char* name,
                        Arguments... arguments) {
  constexpr int kNotFound = 500;
  auto* function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name));
  const int error = function == nullptr ? kNotFound : function(arguments...);
  if (error == 0) return absl::OkStatus();
  return absl::UnavailableError(absl::StrFormat(
      "CUDA could not identify its GPUs: %s gave error %d.", name, error));
}

}  // namespace

absl::StatusOr<std::vector<std::string>> CudaUuids() {
  ASSIGN_OR_RETURN(void* driver, OpenCudaDriver());
  // Only the newer function, from CUDA 11.4 on, tells MIG instances apart.
  const char* get_uuid = dlsym(driver, "cuDeviceGetUuid_v2") != nullptr
                             ? "cuDeviceGetUuid_v2"
                             : "cuDeviceGetUuid";
  int count = 0;
  RETURN_IF_ERROR(CallDriver(driver, "cuInit", 0U));
  RETURN_IF_ERROR(CallDriver(driver, "cuDeviceGetCount", &count));
  std::vector<std::string> uuids;
  for (int index = 0; index < count; ++index) {
    int device = 0;
    std::array<char, 16> bytes = {};
    RETURN_IF_ERROR(CallDriver(driver, "cuDeviceGet", &device, index));
    RETURN_IF_ERROR(CallDriver(driver, get_uuid, bytes.data(), device));
    std::string text = absl::BytesToHexString({bytes.data(), bytes.size()});
    for (const size_t place : {20, 16, 12, 8}) text.insert(place, "-");
    uuids.push_back("GPU-" + text);
  }
  return uuids;
}

}  // namespace muster
