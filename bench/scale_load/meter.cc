#include "bench/scale_load/meter.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "bench/scale_load/load.h"
#include "launcher/base/event/loop.h"
#include "launcher/base/files.h"

namespace muster::load {
namespace {

absl::Duration Read(clockid_t clock) {
  timespec time{};
  if (clock_gettime(clock, &time) != 0) Fail("the master's process is gone");
  return absl::DurationFromTimespec(time);
}

}  // namespace

Meter::Meter(pid_t master) : master_(master) {
  if (clock_getcpuclockid(master, &master_clock_) != 0) {
    Fail(absl::StrCat("--master-pid ", master, " is no process"));
  }
}

void Meter::Begin(std::string phase) {
  phase_ = std::move(phase);
  messages_ = largest_message_ = 0;
  master_cpu_ = Read(master_clock_);
  own_cpu_ = Read(CLOCK_PROCESS_CPUTIME_ID);
  began_ = MonotonicNow();
}

void Meter::OnMessage(const proto::MasterMessage& message) {
  ++messages_;
  largest_message_ = std::max(largest_message_, message.ByteSizeLong());
}

std::string Meter::End(int dials) const {
  const absl::Duration wall = MonotonicNow() - began_;
  return absl::StrFormat(
      R"({"name": "%s", "began": %.6f, "wall": %.6f, "master_cpu": %.6f, )"
      R"("generator_cpu": %.6f, "peak_memory": %d, "messages": %d, )"
      R"("largest_message": %d, "dials": %d})"
      "\n",
      phase_, absl::ToDoubleSeconds(began_ - absl::UnixEpoch()),
      absl::ToDoubleSeconds(wall),
      absl::ToDoubleSeconds(Read(master_clock_) - master_cpu_),
      absl::ToDoubleSeconds(Read(CLOCK_PROCESS_CPUTIME_ID) - own_cpu_),
      PeakMemory(), messages_, largest_message_, dials);
}

// In bytes; 0 once the master has exited.
size_t Meter::PeakMemory() const {
  constexpr std::string_view kField = "VmHWM:";
  const std::string status =
      ReadFile(absl::StrCat("/proc/", master_, "/status")).value_or("");
  const size_t at = status.find(kField);
  if (at == std::string::npos) return 0;
  return std::strtoull(&status[at + kField.size()], nullptr, 10) * 1024;
}

}  // namespace muster::load
