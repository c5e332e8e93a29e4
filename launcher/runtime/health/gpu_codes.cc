#include "launcher/runtime/health/gpu_codes.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "launcher/runtime/devices/nvml_api.h"

namespace muster {
namespace {

using enum HardwareFault::Severity;

struct Meaning {
  uint64_t code;
  HardwareFault::Severity severity;
  const char* text;
};

// Such as a bad address in a kernel, or the clean-up after a killed process.
constexpr uint64_t kProgramXids[] = {13, 31, 43, 45, 68, 109};

constexpr Meaning kXids[] = {
    {48, kUnusable, "an uncorrectable memory error"},
    {62, kUnusable, "its microcontroller has halted"},
    {63, kNote, "it has set bad memory aside"},
    {64, kUnusable, "it failed to set bad memory aside"},
    {74, kUnusable, "an NVLink error"},
    {79, kUnusable, "it has fallen off the bus"},
    {92, kSuspect, "many corrected memory errors"},
    {kContainedErrorXid, kSuspect, "a contained memory error"},
    {95, kUnusable, "an uncontained memory error"},
    {119, kUnusable, "its firmware does not answer"},
    {120, kUnusable, "an error in its firmware"},
    {140, kUnusable, "an unrecovered memory error"},
    {143, kUnusable, "it failed to initialize"},
};

// nvmlDeviceGpuRecoveryAction_t
constexpr Meaning kRecoveryActions[] = {
    {1, kUnusable, "needs a reset"},
    {2, kUnusable, "needs a reboot of its node"},
    {3, kSuspect, "needs its traffic with other GPUs to be drained"},
    {4, kUnusable, "needs a reset"},
    {6, kUnusable, "needs a reset of its bus"},
    {7, kUnusable, "needs a reboot of its node"},
};

constexpr Meaning kClockReasons[] = {
    {NvmlApi::kHardwareSlowdown, kSuspect, "was slowed down by its hardware"},
    {NvmlApi::kSoftwareThermal, kNote, "was throttled for heat by its driver"},
    {NvmlApi::kHardwareThermal, kSuspect,
     "was slowed down for heat by its hardware"},
    {NvmlApi::kPowerBrake, kSuspect, "was slowed down by the power brake"},
};

}  // namespace

std::optional<HardwareFault> FaultOfXid(uint64_t xid) {
  if (std::ranges::count(kProgramXids, xid) > 0) return std::nullopt;
  HardwareFault fault = {absl::StrCat("reported Xid ", xid), kNote};
  const Meaning* known = std::ranges::find(kXids, xid, &Meaning::code);
  if (known != std::end(kXids)) {
    absl::StrAppend(&fault.text, " (", known->text, ")");
    fault.severity = known->severity;
  }
  return fault;
}

std::optional<HardwareFault> FaultOfRecoveryAction(unsigned action) {
  if (action == 0) return std::nullopt;
  for (const Meaning& known : kRecoveryActions) {
    if (known.code == action) return HardwareFault{known.text, known.severity};
  }
  return HardwareFault{absl::StrCat("needs recovery action ", action), kNote};
}

std::vector<HardwareFault> FaultsOfClockReasons(uint64_t reasons) {
  // The general reason comes with each of the two that say more.
  if ((reasons & (NvmlApi::kHardwareThermal | NvmlApi::kPowerBrake)) != 0) {
    reasons &= ~NvmlApi::kHardwareSlowdown;
  }
  std::vector<HardwareFault> faults;
  for (const Meaning& known : kClockReasons) {
    if ((reasons & known.code) != 0)
      faults.push_back({known.text, known.severity});
  }
  return faults;
}

}  // namespace muster
