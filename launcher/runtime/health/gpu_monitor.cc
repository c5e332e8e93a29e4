#include "launcher/runtime/health/gpu_monitor.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/cuda_libraries.h"
#include "launcher/runtime/devices/gpus.h"
#include "launcher/runtime/devices/nvml_api.h"
#include "launcher/runtime/health/gpu_codes.h"

namespace muster {
namespace {

using enum HardwareFault::Severity;
using Device = NvmlApi::Device;
using Event = NvmlApi::Event;
using EventSet = NvmlApi::EventSet;
using Uuids = std::vector<std::string>;

// A failing GPU can raise events without end.
constexpr int kMostEventsAtOnce = 1024;
constexpr absl::Duration kClockChange = absl::Milliseconds(100);

// Whether one of `uuids` names this device. The older form of a MIG instance's
// name holds its GPU's.
bool IsListed(const NvmlApi& nvml, Device device, const Uuids& uuids) {
  char uuid[NvmlApi::kUuidBytes] = {};
  return nvml.get_uuid(device, uuid, sizeof uuid) == NvmlApi::kSuccess &&
         std::ranges::any_of(uuids, [&](const std::string& listed) {
           return absl::StrContains(listed, uuid);
         });
}

bool HasListedInstance(const NvmlApi& nvml, Device gpu, const Uuids& uuids) {
  unsigned slots = 0;
  if (nvml.get_mig_slots == nullptr || nvml.get_mig_device == nullptr ||
      nvml.get_mig_slots(gpu, &slots) != NvmlApi::kSuccess) {
    return false;
  }
  for (unsigned slot = 0; slot < slots; ++slot) {
    Device instance = nullptr;
    if (nvml.get_mig_device(gpu, slot, &instance) == NvmlApi::kSuccess &&
        IsListed(nvml, instance, uuids)) {
      return true;
    }
  }
  return false;
}

class GpuMonitor : public Monitor {
 public:
  explicit GpuMonitor(std::function<Uuids()> list) : list_(std::move(list)) {}

  void Begin() override {
    if (gpus_.empty()) Open();
    TakeEvents([](const std::string&, const HardwareFault&) {});
    for (Watched& gpu : gpus_) {
      gpu.error = NvmlApi::kSuccess;
      gpu.had_contained_error = false;
      gpu.had_ecc_event = false;
      gpu.first_action = RecoveryAction(gpu);
      gpu.first_ecc_errors = EccErrors(gpu);
    }
  }

  void Sample(Report report) override {
    TakeEvents(report);
    std::vector<Watched*> slowed;
    for (Watched& gpu : gpus_) {
      const uint64_t reasons = ClockReasons(gpu);
      if ((reasons & NvmlApi::kHardwareSlowdown) != 0) slowed.push_back(&gpu);
      TellAll(gpu, FaultsOfClockReasons(reasons & ~NvmlApi::kHardwareSlowdown),
              report);
      TellError(gpu, report);
    }
    if (slowed.empty()) return;
    // A healthy GPU too gives that reason, while it changes its clocks.
    absl::SleepFor(kClockChange);
    for (Watched* gpu : slowed) {
      TellAll(*gpu, FaultsOfClockReasons(ClockReasons(*gpu)), report);
    }
  }

  void Inspect(Report report) override {
    for (Watched& gpu : gpus_) {
      const unsigned action = RecoveryAction(gpu);
      if (auto fault = FaultOfRecoveryAction(action)) {
        if (action == gpu.first_action) fault->severity = kNote;
        Tell(gpu, *fault, report);
      }
      const std::optional<uint64_t> errors = EccErrors(gpu);
      if (gpu.had_ecc_event ||
          (gpu.first_ecc_errors && errors > gpu.first_ecc_errors)) {
        Tell(gpu,
             {"had an uncorrectable memory error",
              gpu.had_contained_error ? kSuspect : kUnusable},
             report);
      }
      TellError(gpu, report);
    }
  }

 private:
  struct Watched {
    Device device = nullptr;
    unsigned index = 0;

    // The rest is since Begin.
    unsigned first_action = 0;
    std::optional<uint64_t> first_ecc_errors;
    bool had_ecc_event = false;
    bool had_contained_error = false;
    NvmlApi::Result error =
        NvmlApi::kSuccess;  // only one that tells of a fault
  };

  static void Tell(const Watched& gpu, const HardwareFault& fault,
                   Report report) {
    const std::string text = absl::StrCat("GPU ", gpu.index, " ", fault.text);
    report(text, {text, fault.severity});
  }

  static void TellAll(const Watched& gpu,
                      const std::vector<HardwareFault>& faults, Report report) {
    for (const HardwareFault& fault : faults) Tell(gpu, fault, report);
  }

  static void TellError(const Watched& gpu, Report report) {
    if (gpu.error == NvmlApi::kGpuIsLost) {
      Tell(gpu, {"can no longer be reached", kUnusable}, report);
    } else if (gpu.error == NvmlApi::kResetRequired) {
      Tell(gpu, {"needs a reset", kUnusable}, report);
    }
  }

  // False also where the driver or the GPU lacks the query, which is no fault.
  template <typename Query, typename... Arguments>
  static bool Ask(Watched& gpu, Query* query, Arguments... arguments) {
    if (query == nullptr) return false;
    const NvmlApi::Result result = query(gpu.device, arguments...);
    if (result == NvmlApi::kGpuIsLost || result == NvmlApi::kResetRequired) {
      gpu.error = result;
    }
    return result == NvmlApi::kSuccess;
  }

  void Open() {
    const Uuids uuids = list_();
    if (uuids.empty()) return;
    const std::optional<NvmlApi> loaded = LoadNvml().value_or(std::nullopt);
    if (!loaded || loaded->init() != NvmlApi::kSuccess) return;
    nvml_ = *loaded;
    unsigned count = 0;
    if (nvml_.get_count(&count) != NvmlApi::kSuccess) return;
    for (unsigned index = 0; index < count; ++index) {
      Device device = nullptr;
      if (nvml_.get_device(index, &device) == NvmlApi::kSuccess &&
          (IsListed(nvml_, device, uuids) ||
           HasListedInstance(nvml_, device, uuids))) {
        gpus_.push_back({device, index});
      }
    }
    if (!gpus_.empty()) RegisterEvents();
  }

  void RegisterEvents() {
    constexpr uint64_t kWanted =
        Event::kXid | Event::kDoubleBitEcc | Event::kGpuUnavailable;
    EventSet events = nullptr;
    if (nvml_.create_event_set == nullptr || nvml_.wait_for_event == nullptr ||
        nvml_.create_event_set(&events) != NvmlApi::kSuccess) {
      return;
    }
    for (Watched& gpu : gpus_) {
      // Asking for one type that the GPU lacks would register none.
      uint64_t types = 0;
      if (Ask(gpu, nvml_.get_event_types, &types) &&
          Ask(gpu, nvml_.register_events, types & kWanted, events)) {
        events_ = events;
      }
    }
  }

  void TakeEvents(Report report) {
    for (int i = 0; events_ != nullptr && i < kMostEventsAtOnce; ++i) {
      Event event;
      if (nvml_.wait_for_event(events_, &event, 0) != NvmlApi::kSuccess) return;
      const auto gpu = std::ranges::find(gpus_, event.device, &Watched::device);
      if (gpu == gpus_.end()) continue;
      if (event.type == Event::kDoubleBitEcc) {
        gpu->had_ecc_event = true;
      } else if (event.type == Event::kGpuUnavailable) {
        Tell(*gpu, {"became unavailable", kUnusable}, report);
      } else if (const auto fault = FaultOfXid(event.xid)) {
        gpu->had_contained_error |= event.xid == kContainedErrorXid;
        Tell(*gpu, *fault, report);
      }
    }
  }

  uint64_t ClockReasons(Watched& gpu) const {
    uint64_t reasons = 0;
    return Ask(gpu, nvml_.get_clock_reasons, &reasons) ? reasons : 0;
  }

  std::optional<uint64_t> EccErrors(Watched& gpu) const {
    uint64_t count = 0;
    const bool known = Ask(gpu, nvml_.get_ecc_errors, NvmlApi::kUncorrected,
                           NvmlApi::kSinceDriverLoad, &count);
    return known ? std::optional(count) : std::nullopt;
  }

  unsigned RecoveryAction(Watched& gpu) const {
    NvmlApi::Field field = {.id = NvmlApi::Field::kRecoveryAction};
    const bool known = Ask(gpu, nvml_.get_fields, 1, &field) &&
                       field.result == NvmlApi::kSuccess;
    return known ? field.value : 0;
  }

  const std::function<Uuids()> list_;
  NvmlApi nvml_;
  EventSet events_ = nullptr;
  std::vector<Watched> gpus_;
};

}  // namespace

std::unique_ptr<Monitor> MonitorGpus(std::vector<std::string> uuids) {
  std::erase_if(uuids, [](const std::string& uuid) {
    return !uuid.starts_with("GPU-") && !uuid.starts_with("MIG-");
  });
  if (uuids.empty()) return nullptr;
  return std::make_unique<GpuMonitor>(
      [uuids = std::move(uuids)] { return uuids; });
}

std::unique_ptr<Monitor> MonitorVisibleGpus(const Environment& environment) {
  if (!OpenNvml().ok()) return nullptr;
  Environment shown = environment;
  // The order matters only to a list, and finding CUDA's may take a process.
  if (!shown.contains("CUDA_VISIBLE_DEVICES"))
    shown["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  return std::make_unique<GpuMonitor>([shown = std::move(shown)] {
    Uuids uuids;
    for (const Gpu& gpu : VisibleGpus(shown).value_or(std::vector<Gpu>())) {
      uuids.push_back(gpu.uuid);
    }
    return uuids;
  });
}

}  // namespace muster
