#include "launcher/runtime/devices/gpus.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdio>
#include <string>
#include <type_traits>
#include <vector>

#include "launcher/runtime/devices/nvml_api.h"

#if defined(MUSTER_HAVE_CUDA_HEADERS) && __has_include(<nvml.h>)
#include <nvml.h>
#endif

namespace muster {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Device = NvmlApi::Device;
using Result = NvmlApi::Result;

struct FakeDevice {
  std::string uuid;
  Result on_open = NvmlApi::kSuccess;
  std::vector<FakeDevice> instances;
};

Result on_init;
std::vector<FakeDevice> machine;

FakeDevice& Fake(Device device) {
  return *reinterpret_cast<FakeDevice*>(device);
}

Result Open(FakeDevice& fake, Device* device) {
  *device = reinterpret_cast<Device>(&fake);
  return fake.on_open;
}

constexpr NvmlApi kFakeNvml = {
    .init = [] { return on_init; },
    .shutdown = [] { return NvmlApi::kSuccess; },
    .get_count =
        [](unsigned* count) {
          *count = machine.size();
          return NvmlApi::kSuccess;
        },
    .get_device =
        [](unsigned index, Device* device) {
          return Open(machine.at(index), device);
        },
    .get_uuid =
        [](Device device, char* uuid, unsigned bytes) {
          std::snprintf(uuid, bytes, "%s", Fake(device).uuid.c_str());
          return NvmlApi::kSuccess;
        },
    .get_pci_info =
        [](Device device, NvmlApi::PciInfo* info) {
          std::snprintf(info->bus_id, sizeof(info->bus_id), "bus%td",
                        &Fake(device) - machine.data());
          return NvmlApi::kSuccess;
        },
    .get_mig_slots =
        [](Device device, unsigned* slots) {
          *slots = Fake(device).instances.size();
          return NvmlApi::kSuccess;
        },
    .get_mig_device =
        [](Device device, unsigned slot, Device* mig) {
          return Open(Fake(device).instances.at(slot), mig);
        },
};

class VisibleGpusTest : public testing::Test {
 protected:
  VisibleGpusTest() {
    on_init = NvmlApi::kSuccess;
    machine = {{"GPU-aa0"}, {"GPU-aa1"}, {"GPU-bb2"}};
    machine[2].instances = {{"MIG-c0"}, {"empty slot", Result{6}}, {"MIG-d1"}};
  }

  // "name uuid bus" for each GPU, or else the error. Null is an unset variable.
  static std::vector<std::string> Visible(const char* variable) {
    Environment environment;
    if (variable != nullptr) environment["CUDA_VISIBLE_DEVICES"] = variable;
    const auto gpus = VisibleGpus(environment, kFakeNvml);
    if (!gpus.ok()) return {gpus.status().ToString()};
    std::vector<std::string> lines;
    for (const Gpu& gpu : *gpus) {
      lines.push_back(gpu.visible_name + " " + gpu.uuid + " " + gpu.pci_bus_id);
    }
    return lines;
  }
};

TEST_F(VisibleGpusTest, FollowsCudaVisibleDevices) {
  const struct {
    const char* variable;
    std::vector<std::string> want;
  } kCases[] = {
      {nullptr, {"0 GPU-aa0 bus0", "1 GPU-aa1 bus1", "2 GPU-bb2 bus2"}},
      {"", {}},
      {"NoDevFiles", {}},
      {"2, 0", {"2 GPU-bb2 bus2", "0 GPU-aa0 bus0"}},
      {"0,2,-1,1", {"0 GPU-aa0 bus0", "2 GPU-bb2 bus2"}},
      {"1,3,0", {"1 GPU-aa1 bus1"}},
      {"1,,0", {"1 GPU-aa1 bus1"}},
      {"1gpu,99999999999999999999", {"1gpu GPU-aa1 bus1"}},
      {"0,1,0", {}},
      {"GPU-b,GPU-aa0", {"GPU-b GPU-bb2 bus2", "GPU-aa0 GPU-aa0 bus0"}},
      {"GPU-b,GPU-aa,GPU-aa0", {"GPU-b GPU-bb2 bus2"}},
      {"MIG-d,MIG-c0,MIG-e", {"MIG-d MIG-d1 bus2", "MIG-c0 MIG-c0 bus2"}},
      {"MIG-GPU-bb/1/0", {"MIG-GPU-bb/1/0 MIG-GPU-bb2/1/0 bus2"}},
  };
  for (const auto& c : kCases) {
    EXPECT_EQ(Visible(c.variable), c.want)
        << testing::PrintToString(c.variable);
  }
}

TEST_F(VisibleGpusTest, WithheldGpuHasNoIndex) {
  machine[0].on_open = NvmlApi::kNoPermission;
  EXPECT_THAT(Visible(nullptr),
              ElementsAre("0 GPU-aa1 bus1", "1 GPU-bb2 bus2"));
}

TEST_F(VisibleGpusTest, BrokenGpuMattersOnlyIfVisible) {
  machine[1].on_open = Result{15};
  EXPECT_THAT(Visible(nullptr), ElementsAre(HasSubstr("failed to open GPU 1")));
  EXPECT_THAT(Visible("2"), ElementsAre("2 GPU-bb2 bus2"));
}

TEST_F(VisibleGpusTest, MissingDriverIsNoErrorButABrokenOneIs) {
  on_init = NvmlApi::kDriverNotLoaded;
  EXPECT_THAT(Visible("0"), IsEmpty());
  on_init = Result{18};
  EXPECT_THAT(Visible(nullptr), ElementsAre(HasSubstr("NVML error 18")));
  EXPECT_THAT(Visible(""), IsEmpty());
  EXPECT_THAT(Visible("-1"), IsEmpty());
}

#ifdef NVML_API_VERSION

// Spells a type of nvml.h with our stand-ins.
template <typename T>
struct Ours : std::type_identity<T> {};
template <>
struct Ours<nvmlReturn_t> : std::type_identity<Result> {};
template <>
struct Ours<nvmlDevice_t> : std::type_identity<Device> {};
template <>
struct Ours<nvmlPciInfo_t> : std::type_identity<NvmlApi::PciInfo> {};
template <typename T>
struct Ours<T*> : std::type_identity<typename Ours<T>::type*> {};
template <typename Return, typename... Parameters>
struct Ours<Return(Parameters...)>
    : std::type_identity<typename Ours<Return>::type(
          typename Ours<Parameters>::type...)> {};

#define EXPECT_DECLARED_AS(ours, theirs)               \
  EXPECT_TRUE((std::is_same_v<decltype(NvmlApi::ours), \
                              Ours<decltype(&(theirs))>::type>))

TEST(NvmlApiTest, MatchesTheRealHeader) {
  EXPECT_DECLARED_AS(init, nvmlInit_v2);
  EXPECT_DECLARED_AS(shutdown, nvmlShutdown);
  EXPECT_DECLARED_AS(get_count, nvmlDeviceGetCount_v2);
  EXPECT_DECLARED_AS(get_device, nvmlDeviceGetHandleByIndex_v2);
  EXPECT_DECLARED_AS(get_uuid, nvmlDeviceGetUUID);
  EXPECT_DECLARED_AS(get_pci_info, nvmlDeviceGetPciInfo_v3);
  EXPECT_DECLARED_AS(error_string, nvmlErrorString);
  EXPECT_DECLARED_AS(get_name, nvmlDeviceGetName);
  EXPECT_EQ(NvmlApi::kNameBytes, NVML_DEVICE_NAME_V2_BUFFER_SIZE);
  EXPECT_DECLARED_AS(get_mig_slots, nvmlDeviceGetMaxMigDeviceCount);
  EXPECT_DECLARED_AS(get_mig_device, nvmlDeviceGetMigDeviceHandleByIndex);
  EXPECT_EQ(sizeof(Result), sizeof(nvmlReturn_t));
  EXPECT_EQ(NvmlApi::kSuccess, Result{NVML_SUCCESS});
  EXPECT_EQ(NvmlApi::kNoPermission, Result{NVML_ERROR_NO_PERMISSION});
  EXPECT_EQ(NvmlApi::kDriverNotLoaded, Result{NVML_ERROR_DRIVER_NOT_LOADED});
  EXPECT_EQ(NvmlApi::kLibraryNotFound, Result{NVML_ERROR_LIBRARY_NOT_FOUND});
  EXPECT_EQ(NvmlApi::kUuidBytes, NVML_DEVICE_UUID_V2_BUFFER_SIZE);
  EXPECT_EQ(sizeof(NvmlApi::PciInfo), sizeof(nvmlPciInfo_t));
  EXPECT_EQ(offsetof(NvmlApi::PciInfo, bus_id), offsetof(nvmlPciInfo_t, busId));
  EXPECT_EQ(NvmlApi::kGpuIsLost, Result{NVML_ERROR_GPU_IS_LOST});
  EXPECT_EQ(NvmlApi::kResetRequired, Result{NVML_ERROR_RESET_REQUIRED});
  EXPECT_EQ(sizeof(NvmlApi::Event), sizeof(nvmlEventData_t));
  EXPECT_EQ(offsetof(NvmlApi::Event, xid),
            offsetof(nvmlEventData_t, eventData));
  EXPECT_EQ(sizeof(NvmlApi::Field), sizeof(nvmlFieldValue_t));
  EXPECT_EQ(offsetof(NvmlApi::Field, result),
            offsetof(nvmlFieldValue_t, nvmlReturn));
  EXPECT_EQ(offsetof(NvmlApi::Field, value), offsetof(nvmlFieldValue_t, value));
}

#else

TEST(NvmlApiTest, MatchesTheRealHeader) {
  GTEST_SKIP() << "the CUDA toolkit's nvml.h is not installed";
}

#endif

}  // namespace
}  // namespace muster
