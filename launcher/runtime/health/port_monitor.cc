#include "launcher/runtime/health/port_monitor.h"

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "launcher/base/files.h"
#include "launcher/runtime/process/process_table.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

// NCCL_IB_HCA lists DEVICE[:PORT], where DEVICE is the start of a name. A
// leading ^ makes it a list of those to leave out, and = asks for whole names.
bool NcclMayUse(const std::string& device, const std::string& port,
                const Environment& environment) {
  if (Lookup(environment, "NCCL_IB_DISABLE") == "1") return false;
  const std::string variable = Lookup(environment, "NCCL_IB_HCA").value_or("");
  absl::string_view list = variable;
  const bool excludes = absl::ConsumePrefix(&list, "^");
  const bool exact = absl::ConsumePrefix(&list, "=");
  if (list.empty()) return true;
  for (const absl::string_view entry :
       absl::StrSplit(list, ',', absl::SkipEmpty())) {
    const std::vector<absl::string_view> parts = absl::StrSplit(entry, ':');
    if ((exact ? device == parts[0] : absl::StartsWith(device, parts[0])) &&
        (parts.size() == 1 || parts[1].empty() || parts[1] == port)) {
      return !excludes;
    }
  }
  return excludes;
}

// The file says "4: ACTIVE", or "5: ACTIVE_DEFER" during a brief recovery.
bool IsUp(const fs::path& port) {
  return absl::StrContains(ReadFile(port / "state").value_or(""), "ACTIVE");
}

std::optional<uint64_t> TimesDowned(const fs::path& port) {
  uint64_t count = 0;
  const std::string text = ReadFile(port / "counters/link_downed").value_or("");
  return absl::SimpleAtoi(text, &count) ? std::optional(count) : std::nullopt;
}

class PortMonitor : public Monitor {
 public:
  PortMonitor(std::string folder, Environment environment)
      : folder_(std::move(folder)), environment_(std::move(environment)) {}

  void Begin() override {
    ports_.clear();
    AddPortsThatAreUp();
  }

  void Sample(Report report) override {
    for (auto& [path, port] : ports_) {
      port.is_up = IsUp(path);
      port.went_down |= !port.is_up;
      Tell(port, report);
    }
    AddPortsThatAreUp();
  }

  void Inspect(Report report) override {
    for (auto& [path, port] : ports_) {
      port.went_down |=
          port.times_downed && TimesDowned(path) > port.times_downed;
      Tell(port, report);
    }
  }

 private:
  struct Port {
    std::string name;
    bool is_used = false;
    std::optional<uint64_t> times_downed;  // when it was first seen up
    bool is_up = true;
    bool went_down = false;
  };

  static void Tell(const Port& port, Report report) {
    if (!port.went_down) return;
    HardwareFault fault = {port.name + " went down", HardwareFault::kUnusable};
    if (port.is_up) {
      fault = {port.name + " went down and came back", HardwareFault::kSuspect};
    }
    if (!port.is_used) fault.severity = HardwareFault::kNote;
    report(port.name, std::move(fault));
  }

  void AddPortsThatAreUp() {
    for (const fs::path& device : ListFolder(folder_)) {
      for (const fs::path& path : ListFolder(device / "ports")) {
        if (ports_.contains(path) || !IsUp(path)) continue;
        const std::string name = device.filename();
        const std::string number = path.filename();
        const bool is_roce = ReadFile(path / "link_layer") == "Ethernet\n";
        ports_[path] = {.name = absl::StrCat(is_roce ? "RoCE" : "InfiniBand",
                                             " port ", name, ":", number),
                        .is_used = NcclMayUse(name, number, environment_),
                        .times_downed = TimesDowned(path)};
      }
    }
  }

  const std::string folder_;
  const Environment environment_;
  std::map<fs::path, Port> ports_;  // those that have been up since Begin
};

}  // namespace

std::unique_ptr<Monitor> MonitorPorts(const std::string& folder,
                                      const Environment& environment) {
  if (ListFolder(folder).empty()) return nullptr;
  return std::make_unique<PortMonitor>(folder, environment);
}

}  // namespace muster
