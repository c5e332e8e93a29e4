// The double's libnvidia-ml. Like the real one it ignores CUDA_VISIBLE_DEVICES
// and shares no state with CUDA.

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "tests/double/gpu_faults.h"
#include "tests/double/settings.h"

namespace muster::doubles {
namespace {

enum class NvmlResult : int {
  kSuccess = 0,
  kUninitialized = 1,
  kInvalidArgument = 2,
  kNotSupported = 3,
  kNoPermission = 4,
  kInsufficientSize = 7,
  kDriverNotLoaded = 9,
  kTimeout = 10,
  kGpuIsLost = 15,
  kUnknown = 999,
};
using enum NvmlResult;

struct PciInfo {
  char legacy_bus_id[16];
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned device_id;
  unsigned subsystem_id;
  char bus_id[32];
};

struct FabricInfo {
  unsigned version;
  unsigned char cluster_uuid[16];
  NvmlResult status;
  unsigned clique_id;
  unsigned char state;
  unsigned health;
};

struct Event {
  void* device;
  uint64_t type;
  uint64_t xid;
  unsigned gpu_instance;
  unsigned compute_instance;
};

struct Field {
  unsigned id;
  unsigned scope;
  int64_t timestamp;
  int64_t latency;
  unsigned type;
  NvmlResult result;
  uint64_t value;
};

constexpr uint64_t kXidEvent = 0x8;

// For each registered GPU, how many of its Xids lie in the past.
using EventSet = std::map<int, size_t>;

// A device's handle is the address of its element.
char handles[kMaxGpus];

std::atomic<int> open_count = 0;

NvmlResult Enter(const char* function, bool arguments_valid) {
  if (ShouldFail(function)) return kUnknown;
  if (open_count == 0) return kUninitialized;
  return arguments_valid ? kSuccess : kInvalidArgument;
}

// Returns -1 for what is no handle.
int GpuOf(const void* handle) {
  for (int gpu = 0; gpu < GetSettings().gpus; ++gpu) {
    if (handle == &handles[gpu]) return gpu;
  }
  return -1;
}

// A query about a GPU's health.
NvmlResult Query(const char* function, void* handle, bool arguments_valid,
                 GpuFaults& faults) {
  const int gpu = GpuOf(handle);
  const NvmlResult result = Enter(function, gpu >= 0 && arguments_valid);
  if (result != kSuccess) return result;
  faults = ReadGpuFaults(gpu);
  return faults.lost ? kGpuIsLost : kSuccess;
}

}  // namespace

extern "C" {

NvmlResult nvmlInit_v2() {
  if (ShouldFail(__func__)) return kUnknown;
  if (GetSettings().gpus == 0) return kDriverNotLoaded;
  ++open_count;
  return kSuccess;
}

NvmlResult nvmlShutdown() {
  const NvmlResult result = Enter(__func__, true);
  if (result == kSuccess) --open_count;
  return result;
}

const char* nvmlErrorString(NvmlResult result) {
  switch (result) {
    case kSuccess:
      return "Success";
    case kUninitialized:
      return "Uninitialized";
    case kInvalidArgument:
      return "Invalid Argument";
    case kInsufficientSize:
      return "Insufficient Size";
    case kDriverNotLoaded:
      return "Driver Not Loaded";
    default:
      return "Unknown Error";
  }
}

NvmlResult nvmlDeviceGetCount_v2(unsigned* count) {
  const NvmlResult result = Enter(__func__, count != nullptr);
  if (result == kSuccess) *count = GetSettings().gpus;
  return result;
}

NvmlResult nvmlDeviceGetHandleByIndex_v2(unsigned index, void** handle) {
  const unsigned count = GetSettings().gpus;
  const NvmlResult result = Enter(__func__, handle != nullptr && index < count);
  if (result != kSuccess) return result;
  if (GetSettings().withheld_gpus.contains(static_cast<int>(index))) {
    return kNoPermission;
  }
  *handle = &handles[index];
  return kSuccess;
}

NvmlResult nvmlDeviceGetUUID(void* handle, char* uuid, unsigned length) {
  const int gpu = GpuOf(handle);
  const NvmlResult result = Enter(__func__, gpu >= 0 && uuid != nullptr);
  if (result != kSuccess) return result;
  const std::string text = GpuUuid(gpu);
  if (length <= text.size()) return kInsufficientSize;
  std::snprintf(uuid, length, "%s", text.c_str());
  return kSuccess;
}

NvmlResult nvmlDeviceGetName(void* handle, char* name, unsigned length) {
  const int gpu = GpuOf(handle);
  const NvmlResult result = Enter(__func__, gpu >= 0 && name != nullptr);
  if (result != kSuccess) return result;
  std::snprintf(name, length, gpu == GetSettings().fast_gpu ? "Fast" : "Usual");
  return kSuccess;
}

NvmlResult nvmlDeviceGetPciInfo_v3(void* handle, PciInfo* info) {
  const int gpu = GpuOf(handle);
  const NvmlResult result = Enter(__func__, gpu >= 0 && info != nullptr);
  if (result != kSuccess) return result;
  const unsigned char bus = GpuPciBus(gpu);
  *info = {.bus = bus};
  std::snprintf(info->legacy_bus_id, sizeof(info->legacy_bus_id),
                "0000:%02X:00.0", bus);
  std::snprintf(info->bus_id, sizeof(info->bus_id), "00000000:%02X:00.0", bus);
  return kSuccess;
}

NvmlResult nvmlDeviceGetGpuFabricInfoV(void* handle, FabricInfo* info) {
  constexpr unsigned kVersion2 = 0x02000024;
  constexpr unsigned char kCompleted = 3;
  const NvmlResult result =
      Enter(__func__, GpuOf(handle) >= 0 && info != nullptr &&
                          info->version == kVersion2);
  if (result != kSuccess) return result;
  *info = {.version = kVersion2, .state = kCompleted};
  if (const int clique = GetSettings().nvlink_clique; clique >= 0) {
    info->cluster_uuid[0] = 0xab;
    info->clique_id = clique;
  }
  return kSuccess;
}

NvmlResult nvmlEventSetCreate(EventSet** set) {
  const NvmlResult result = Enter(__func__, set != nullptr);
  // An agent has one, and keeps it until it exits.
  static auto& sets = *new std::list<EventSet>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (result == kSuccess) *set = &sets.emplace_back();
  return result;
}

NvmlResult nvmlDeviceGetSupportedEventTypes(void* handle, uint64_t* types) {
  const NvmlResult result =
      Enter(__func__, GpuOf(handle) >= 0 && types != nullptr);
  if (result == kSuccess) *types = kXidEvent;
  return result;
}

NvmlResult nvmlDeviceRegisterEvents(void* handle, uint64_t types,
                                    EventSet* set) {
  GpuFaults faults;
  const NvmlResult result = Query(__func__, handle, set != nullptr, faults);
  if (result != kSuccess) return result;
  if (types != kXidEvent) return kNotSupported;
  (*set)[GpuOf(handle)] = faults.xids.size();
  return kSuccess;
}

// Returns early, as the real one may.
NvmlResult nvmlEventSetWait_v2(EventSet* set, Event* event, unsigned /*ms*/) {
  const NvmlResult result = Enter(__func__, set != nullptr && event != nullptr);
  if (result != kSuccess) return result;
  for (auto& [gpu, past] : *set) {
    const std::vector<uint64_t> xids = ReadGpuFaults(gpu).xids;
    if (past >= xids.size()) continue;
    *event = {&handles[gpu], kXidEvent, xids[past++], ~0U, ~0U};
    return kSuccess;
  }
  return kTimeout;
}

NvmlResult nvmlDeviceGetCurrentClocksEventReasons(void* handle,
                                                  uint64_t* reasons) {
  GpuFaults faults;
  const NvmlResult result = Query(__func__, handle, reasons != nullptr, faults);
  if (result == kSuccess) *reasons = faults.clock_reasons;
  return result;
}

NvmlResult nvmlDeviceGetTotalEccErrors(void* handle, unsigned kind,
                                       unsigned period, uint64_t* count) {
  constexpr unsigned kUncorrected = 1;
  GpuFaults faults;
  const NvmlResult result = Query(
      __func__, handle, kind <= 1 && period <= 1 && count != nullptr, faults);
  if (result != kSuccess) return result;
  *count = kind == kUncorrected ? faults.ecc_errors : 0;
  MarkGpuWatched(GpuOf(handle));
  return kSuccess;
}

NvmlResult nvmlDeviceGetFieldValues(void* handle, int count, Field* fields) {
  constexpr unsigned kRecoveryAction = 230;
  constexpr unsigned kUnsignedInt = 1;
  GpuFaults faults;
  const NvmlResult result = Query(__func__, handle, fields != nullptr, faults);
  for (int i = 0; result == kSuccess && i < count; ++i) {
    fields[i].result =
        fields[i].id == kRecoveryAction ? kSuccess : kNotSupported;
    fields[i].type = kUnsignedInt;
    fields[i].value = faults.recovery_action;
  }
  return result;
}

}  // extern "C"
}  // namespace muster::doubles
