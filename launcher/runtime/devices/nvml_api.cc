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
  library.FindOptional("nvmlEventSetCreate", api.create_event_set);
  library.FindOptional("nvmlDeviceGetSupportedEventTypes", api.get_event_types);
  library.FindOptional("nvmlDeviceRegisterEvents", api.register_events);
  library.FindOptional("nvmlEventSetWait_v2", api.wait_for_event);
  library.FindOptional("nvmlDeviceGetCurrentClocksEventReasons",
                       api.get_clock_reasons);
  if (api.get_clock_reasons == nullptr) {  // its name in older drivers
    library.FindOptional("nvmlDeviceGetCurrentClocksThrottleReasons",
                         api.get_clock_reasons);
  }
  library.FindOptional("nvmlDeviceGetTotalEccErrors", api.get_ecc_errors);
  library.FindOptional("nvmlDeviceGetFieldValues", api.get_fields);
  if (library.error().empty()) return api;
  return absl::FailedPreconditionError(absl::StrFormat(
      "Cannot use libnvidia-ml.so.1: %s. Update the NVIDIA driver.",
      library.error()));
}

}  // namespace muster
