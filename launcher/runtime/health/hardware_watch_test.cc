// The GPUs are those of tests/double, and the ports those of a made-up sysfs.
#include "launcher/runtime/health/hardware_watch.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "launcher/runtime/process/process_table.h"

namespace muster {

void PrintTo(const HardwareFault& fault, std::ostream* out) {
  *out << fault.text << " (severity " << fault.severity << ")";
}

namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;
using ::testing::StartsWith;
using Faults = std::vector<HardwareFault>;
using enum HardwareFault::Severity;

std::string Uuid(int gpu) {
  return absl::StrCat("GPU-a000000", gpu, "-0000-0000-0000-000000000000");
}

class HardwareWatchTest : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    setenv("DOUBLE_GPU_FAULTS", Root().c_str(), /*replace=*/1);
  }
  HardwareWatchTest() { fs::create_directories(Root()); }
  ~HardwareWatchTest() override { fs::remove_all(Root()); }

  static fs::path Root() {
    return absl::StrCat(testing::TempDir(), "/health-", getpid());
  }

  static void Raise(int gpu, const std::string& lines) {
    std::ofstream(Root() / std::to_string(gpu), std::ios::app) << lines << "\n";
  }

  void SetPort(const std::string& device, const std::string& state,
               int times_downed) const {
    const fs::path port =
        fs::path(options_.infiniband_folder) / device / "ports/1";
    fs::create_directories(port / "counters");
    // As in sysfs, a reader never sees half a file.
    const auto write = [&](const std::string& name, const std::string& text) {
      std::ofstream(port / "new") << text << "\n";
      fs::rename(port / "new", port / name);
    };
    write("state", state);
    write("counters/link_downed", std::to_string(times_downed));
  }

  void Watch(const std::vector<std::string>& gpus,
             const Environment& environment = {}) {
    watch_.emplace(loop_, gpus, environment, options_);
    Begin();
  }

  // Returns once the monitors have noted the present state.
  void Begin() {
    watch_->BeginGeneration();
    Collect();
  }

  Faults Collect() {
    std::optional<Faults> result;
    watch_->Collect([&](Faults faults) {
      result = std::move(faults);
      loop_.Stop();
    });
    EXPECT_FALSE(result.has_value());
    loop_.Run();
    return result.value();
  }

  HardwareWatchOptions options_ = {.infiniband_folder = Root() / "infiniband"};
  Loop loop_;
  std::optional<HardwareWatch> watch_;
};

TEST_F(HardwareWatchTest, StartsNoThreadWithoutHardware) {
  const size_t threads = ListFolder("/proc/self/task").size();
  Watch({"0", "0000:1b:00.0"});
  EXPECT_THAT(Collect(), IsEmpty());
  EXPECT_LE(ListFolder("/proc/self/task").size(), threads);
}

TEST_F(HardwareWatchTest, ClassifiesFaultsOfAGpu) {
  const struct {
    const char* lines;
    Faults want;
  } cases[] = {
      {"xid 79\nxid 79",
       {{"GPU 3 reported Xid 79 (it has fallen off the bus)", kUnusable}}},
      {"xid 13\nxid 31\nxid 43\nxid 45\nxid 68", {}},
      {"xid 777", {{"GPU 3 reported Xid 777", kNote}}},
      {"ecc 1", {{"GPU 3 had an uncorrectable memory error", kUnusable}}},
      {"xid 94\necc 1",
       {{"GPU 3 had an uncorrectable memory error", kSuspect},
        {"GPU 3 reported Xid 94 (a contained memory error)", kSuspect}}},
      {"clocks 5", {}},
      {"clocks 20", {{"GPU 3 was throttled for heat by its driver", kNote}}},
      {"clocks 8", {{"GPU 3 was slowed down by its hardware", kSuspect}}},
      {"clocks 48",
       {{"GPU 3 was slowed down for heat by its hardware", kSuspect}}},
      {"clocks 88", {{"GPU 3 was slowed down by the power brake", kSuspect}}},
      {"recovery 1", {{"GPU 3 needs a reset", kUnusable}}},
      {"recovery 2", {{"GPU 3 needs a reboot of its node", kUnusable}}},
      {"recovery 5", {{"GPU 3 needs recovery action 5", kNote}}},
      {"xid 1\nlost",
       {{"GPU 3 can no longer be reached", kUnusable},
        {"GPU 3 reported Xid 1", kNote}}},
  };
  Watch({Uuid(2), Uuid(3)});
  for (const auto& c : cases) {
    Raise(3, c.lines);
    EXPECT_EQ(Collect(), c.want) << c.lines;
    Raise(3, "clocks 0\nrecovery 0");
    Begin();
  }
}

TEST_F(HardwareWatchTest, IgnoresOtherGpus) {
  Watch({Uuid(0), absl::StrCat("MIG-", Uuid(2), "/1/0")});
  Raise(1, "xid 79\necc 1\nclocks 80");
  Raise(2, "xid 1");
  EXPECT_THAT(Collect(), ElementsAre(FieldsAre("GPU 2 reported Xid 1", kNote)));
}

TEST_F(HardwareWatchTest, FindsTheVisibleGpusByItself) {
  watch_.emplace(loop_, Environment{{"CUDA_VISIBLE_DEVICES", "5"}}, options_);
  Begin();
  Raise(0, "xid 1");
  Raise(5, "xid 1");
  EXPECT_THAT(Collect(), ElementsAre(FieldsAre("GPU 5 reported Xid 1", kNote)));
}

TEST_F(HardwareWatchTest, EarlierFaultsDoNotCount) {
  Watch({Uuid(0)});
  Raise(0, "xid 48\necc 2\nrecovery 1");
  Begin();
  EXPECT_THAT(Collect(), ElementsAre(FieldsAre("GPU 0 needs a reset", kNote)));
}

TEST_F(HardwareWatchTest, RemembersThrottlingThatHasEnded) {
  Watch({Uuid(0)});
  Raise(0, "clocks 80");
  const Faults during = Collect();
  Raise(0, "clocks 0");
  EXPECT_EQ(during.size(), 1);
  EXPECT_EQ(Collect(), during);
}

TEST_F(HardwareWatchTest, ASlowDriverHidesNoOtherFault) {
  SetPort("mlx5_0", "4: ACTIVE", 0);
  Watch({Uuid(0), Uuid(1)});
  Raise(0, "xid 119");
  Raise(1, "hang");
  SetPort("mlx5_0", "1: DOWN", 1);
  EXPECT_THAT(
      Collect(),
      ElementsAre(
          FieldsAre(StartsWith("GPU 0 reported Xid 119"), kUnusable),
          FieldsAre("InfiniBand port mlx5_0:1 went down", kUnusable),
          FieldsAre("the NVIDIA driver did not answer in time", kNote)));
}

TEST_F(HardwareWatchTest, ADriverThatStaysSilentIsUnusable) {
  options_.hung_after = absl::Milliseconds(1);
  Watch({Uuid(0)});
  Raise(0, "hang");
  EXPECT_THAT(
      Collect(),
      ElementsAre(FieldsAre(
          StartsWith("the NVIDIA driver has not answered for"), kUnusable)));
}

TEST_F(HardwareWatchTest, ClassifiesFaultsOfPorts) {
  for (const char* device : {"down", "flaps", "gone", "steady"})
    SetPort(device, "4: ACTIVE", 3);
  SetPort("unplugged", "1: DOWN", 0);
  SetPort("late", "2: INIT", 0);
  Watch({});
  SetPort("down", "1: DOWN", 4);
  SetPort("flaps", "4: ACTIVE", 4);
  SetPort("late", "4: ACTIVE", 1);
  SetPort("steady", "4: ACTIVE", 0);  // someone has reset the counter
  fs::remove_all(fs::path(options_.infiniband_folder) / "gone");
  EXPECT_EQ(
      Collect(),
      (Faults{{"InfiniBand port down:1 went down", kUnusable},
              {"InfiniBand port gone:1 went down", kUnusable},
              {"InfiniBand port flaps:1 went down and came back", kSuspect}}));
  Begin();
  EXPECT_THAT(Collect(), IsEmpty());
}

TEST_F(HardwareWatchTest, APortThatTheJobCannotUseIsOnlyANote) {
  const struct {
    const char* list;
    HardwareFault::Severity want;
  } cases[] = {{"mlx5", kUnusable},     {"mlx4,mlx5_10:1", kUnusable},
               {"^=mlx5_1", kUnusable}, {"=mlx5_1", kNote},
               {"^mlx5_1", kNote},      {"mlx5_10:2", kNote}};
  for (const auto& c : cases) {
    SetPort("mlx5_10", "4: ACTIVE", 0);
    Watch({}, {{"NCCL_IB_HCA", c.list}});
    SetPort("mlx5_10", "1: DOWN", 1);
    EXPECT_THAT(Collect(), ElementsAre(FieldsAre(testing::_, c.want)))
        << c.list;
  }
}

TEST_F(HardwareWatchTest, AnswersInOrderUntilItIsDestroyed) {
  Watch({Uuid(0)});
  std::vector<int> answered;
  watch_->Collect([&](const Faults&) { answered.push_back(1); });
  watch_->Collect([&](const Faults&) {
    answered.push_back(2);
    watch_.reset();
    loop_.Post([&] { loop_.Stop(); });
  });
  watch_->Collect([&](const Faults&) { answered.push_back(3); });
  loop_.Run();
  EXPECT_THAT(answered, ElementsAre(1, 2));
}

}  // namespace
}  // namespace muster
