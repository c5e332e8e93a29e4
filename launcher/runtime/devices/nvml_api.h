// The part of NVIDIA's management library that we call, declared here so that
// building needs no CUDA toolkit.
#ifndef LAUNCHER_RUNTIME_DEVICES_NVML_API_H_
#define LAUNCHER_RUNTIME_DEVICES_NVML_API_H_

#include <optional>

#include "absl/status/statusor.h"

namespace muster {

struct NvmlApi {
  struct OpaqueDevice;
  using Device = OpaqueDevice*;

  // Others occur too.
  enum Result : unsigned {
    kSuccess = 0,
    kNoPermission = 4,
    kDriverNotLoaded = 9,
    kLibraryNotFound = 12,
  };

  struct PciInfo {
    char legacy_bus_id[16];
    unsigned domain;
    unsigned bus;
    unsigned device;
    unsigned device_id;
    unsigned subsystem_id;
    char bus_id[32];
  };

  // nvmlGpuFabricInfo_v2_t
  struct FabricInfo {
    static constexpr unsigned char kCompleted = 3;

    unsigned version = sizeof(FabricInfo) | 2U << 24;
    char cluster_uuid[16] = {};
    Result status = kSuccess;
    unsigned clique_id = 0;
    unsigned char state = 0;
    unsigned health = 0;
  };

  static constexpr unsigned kUuidBytes = 96;
  static constexpr unsigned kNameBytes = 96;

  Result (*init)() = nullptr;
  Result (*shutdown)() = nullptr;
  Result (*get_count)(unsigned* count) = nullptr;
  Result (*get_device)(unsigned index, Device* device) = nullptr;
  Result (*get_uuid)(Device device, char* uuid, unsigned bytes) = nullptr;
  Result (*get_pci_info)(Device device, PciInfo* info) = nullptr;

  // These may be null.
  const char* (*error_string)(Result result) = nullptr;
  Result (*get_name)(Device device, char* name, unsigned bytes) = nullptr;
  Result (*get_mig_slots)(Device device, unsigned* slots) = nullptr;
  Result (*get_mig_device)(Device device, unsigned slot, Device* mig) = nullptr;
  Result (*get_fabric_info)(Device device, FabricInfo* info) = nullptr;
};

// Loads libnvidia-ml.so.1; nullopt where there is none. Returns
// FailedPrecondition for one that lacks a function that we need.
absl::StatusOr<std::optional<NvmlApi>> LoadNvml();

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_DEVICES_NVML_API_H_
