#include "launcher/runtime/devices/nvml_api.h"

#include "absl/strings/str_format.h"
#include "common/cuda_libraries.h"
#include "launcher/runtime/devices/shared_library.h"

namespace muster {

absl::StatusOr<std::optional<NvmlApi>> LoadNvml() {
  if (!OpenNvml().ok()) return std::nullopt;
  SharedLibrary library("libnvidia-ml.so.1");
  NvmlApi api;
  library.Find("nvmlInit_v2", api.init);
  library.Find("nvmlShutdown", api.shutdown);
  library.Find("nvmlDeviceGetCount_v2", api.get_count);
  library.Find("nvmlDeviceGetHandleByIndex_v2", api.get_device);
  library.Find("nvmlDeviceGetUUID", api.get_uuid);
  library.Find("nvmlDeviceGetPciInfo_v3", api.get_pci_info);
  library.FindOptional("nvmlErrorString", api.error_string);
  library.FindOptional("nvmlDeviceGetName", api.get_name);
  library.FindOptional("nvmlDeviceGetMaxMigDeviceCount", api.get_mig_slots);
  library.FindOptional("nvmlDeviceGetMigDeviceHandleByIndex",
                       api.get_mig_device);
  library.FindOptional("nvmlDeviceGetGpuFabricInfoV", api.get_fabric_info);
  if (library.error().empty()) return api;
  return absl::FailedPreconditionError(absl::StrFormat(
      "Cannot use libnvidia-ml.so.1: %s. Update the NVIDIA driver.",
      library.error()));
}

}  // namespace muster
