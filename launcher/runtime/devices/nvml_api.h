// The part of NVIDIA's management library that we call, declared here so that
// building needs no CUDA toolkit.
#ifndef LAUNCHER_RUNTIME_DEVICES_NVML_API_H_
#define LAUNCHER_RUNTIME_DEVICES_NVML_API_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"

namespace muster {

struct NvmlApi {
  struct OpaqueDevice;
  using Device = OpaqueDevice*;
  struct OpaqueEventSet;
  using EventSet = OpaqueEventSet*;

  // Others occur too.
  enum Result : unsigned {
    kSuccess = 0,
    kNoPermission = 4,
    kDriverNotLoaded = 9,
    kTimeout = 10,
    kLibraryNotFound = 12,
    kGpuIsLost = 15,
    kResetRequired = 16,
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

  // nvmlEventData_t
  struct Event {
    static constexpr uint64_t kDoubleBitEcc = 0x2;
    static constexpr uint64_t kXid = 0x8;
    static constexpr uint64_t kGpuUnavailable = 0x4000;

    Device device = nullptr;
    uint64_t type = 0;
    uint64_t xid = 0;
    unsigned gpu_instance = 0;
    unsigned compute_instance = 0;
  };

  // nvmlFieldValue_t
  struct Field {
    static constexpr unsigned kRecoveryAction = 230;

    unsigned id = 0;
    unsigned scope = 0;
    int64_t timestamp = 0;
    int64_t latency = 0;
    unsigned type = 0;
    Result result = kSuccess;
    // The start of a union of 8 bytes.
    alignas(8) unsigned value = 0;
  };

  // Reasons for lower clocks.
  static constexpr uint64_t kHardwareSlowdown = 0x8;
  static constexpr uint64_t kSoftwareThermal = 0x20;
  static constexpr uint64_t kHardwareThermal = 0x40;
  static constexpr uint64_t kPowerBrake = 0x80;

  // The arguments of get_ecc_errors.
  static constexpr unsigned kUncorrected = 1;
  static constexpr unsigned kSinceDriverLoad = 0;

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
  Result (*create_event_set)(EventSet* set) = nullptr;
  Result (*get_event_types)(Device device, uint64_t* types) = nullptr;
  Result (*register_events)(Device device, uint64_t types,
                            EventSet set) = nullptr;
  Result (*wait_for_event)(EventSet set, Event* event, unsigned ms) = nullptr;
  Result (*get_clock_reasons)(Device device, uint64_t* reasons) = nullptr;
  Result (*get_ecc_errors)(Device device, unsigned kind, unsigned period,
                           uint64_t* count) = nullptr;
  Result (*get_fields)(Device device, int count, Field* fields) = nullptr;
};

// Loads libnvidia-ml.so.1; nullopt where there is none. Returns
// FailedPrecondition for one that lacks a function that we need.
absl::StatusOr<std::optional<NvmlApi>> LoadNvml();

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_DEVICES_NVML_API_H_
