// The part of the double's libcuda that runs the kernel of `muster check`. A
// launch is done at once, and moves a clock of its own that events read.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "tests/double/devices.h"
#include "tests/double/settings.h"
#include "worker/check/workload.h"

namespace muster::doubles {
namespace {

constexpr int kSuccess = 0;
constexpr int kInvalidValue = 1;
constexpr int kInvalidContext = 201;
constexpr int kNotFound = 500;
constexpr int kIllegalAddress = 700;

struct Context {
  int gpu = 0;
  float milliseconds = 0;
  uint64_t next_address = uint64_t{1} << 40;
  std::map<uint64_t, std::vector<uint32_t>> memory;
};

thread_local Context* current = nullptr;

// Null unless an allocation starts at `address` and has that many words.
uint32_t* Find(uint64_t address, size_t words) {
  if (current == nullptr) return nullptr;
  const auto found = current->memory.find(address);
  return found == current->memory.end() || found->second.size() < words
             ? nullptr
             : found->second.data();
}

}  // namespace

extern "C" {

int cuGetErrorString(int /*error*/, const char** text) {
  *text = "an error of the double";
  return kSuccess;
}

int cuDeviceGetName(char* name, int size, int device) {
  const bool is_fast = VisibleGpus().at(device) == GetSettings().fast_gpu;
  std::snprintf(name, size, "%s", is_fast ? "Fast Double" : "Double");
  return kSuccess;
}

int cuDevicePrimaryCtxRetain(Context** context, int device) {
  static auto* const contexts = new std::map<int, Context>;
  *context = &(*contexts)[device];
  (*context)->gpu = VisibleGpus().at(device);
  return kSuccess;
}

int cuCtxSetCurrent(Context* context) {
  current = context;
  return kSuccess;
}

int cuModuleLoadData(std::string** module, const char* text) {
  if (current == nullptr) return kInvalidContext;
  if (GetSettings().jit_error != 0) return GetSettings().jit_error;
  *module = new std::string(text);
  return kSuccess;
}

int cuModuleUnload(std::string* module) {
  delete module;
  return kSuccess;
}

int cuModuleGetFunction(void** function, std::string* module,
                        const char* name) {
  *function = module;
  return module->find(std::string(".entry ") + name + "(") == std::string::npos
             ? kNotFound
             : kSuccess;
}

int cuMemAlloc_v2(uint64_t* address, size_t bytes) {
  if (current == nullptr) return kInvalidContext;
  *address = current->next_address;
  current->next_address += bytes;
  current->memory[*address].resize(bytes / sizeof(uint32_t));
  return kSuccess;
}

int cuMemFree_v2(uint64_t address) {
  if (current == nullptr) return kInvalidContext;
  return current->memory.erase(address) == 1 ? kSuccess : kInvalidValue;
}

int cuMemsetD32_v2(uint64_t address, unsigned value, size_t count) {
  uint32_t* words = Find(address, count);
  if (words == nullptr) return kInvalidValue;
  std::fill_n(words, count, value);
  return kSuccess;
}

int cuMemcpyDtoH_v2(void* to, uint64_t from, size_t bytes) {
  const uint32_t* words = Find(from, bytes / sizeof(uint32_t));
  if (words == nullptr) return kInvalidValue;
  std::memcpy(to, words, bytes);
  return kSuccess;
}

int cuLaunchKernel(void* function, unsigned blocks, unsigned grid_y,
                   unsigned grid_z, unsigned threads, unsigned block_y,
                   unsigned block_z, unsigned /*shared_bytes*/,
                   void* /*stream*/, void** parameters, void** /*extra*/) {
  if (function == nullptr || threads != check::kLanes ||
      grid_y * grid_z * block_y * block_z != 1 ||
      *static_cast<uint32_t*>(parameters[1]) != check::kSteps) {
    return kInvalidValue;
  }
  uint32_t* out =
      Find(*static_cast<uint64_t*>(parameters[0]), size_t{blocks} * threads);
  if (out == nullptr || ShouldFail("cuLaunchKernel")) return kIllegalAddress;
  static const check::Block kResult = check::ComputeBlock();
  for (unsigned block = 0; block < blocks; ++block) {
    out = std::ranges::copy(kResult, out).out;
  }
  const Settings& settings = GetSettings();
  if (current->gpu == settings.wrong_gpu) out[-1] ^= 1;
  const float usual = current->gpu == settings.fast_gpu ? 10 : 50;
  current->milliseconds += usual * (current->gpu == settings.slow_gpu ? 3 : 1);
  return kSuccess;
}

int cuEventCreate(float** event, unsigned /*flags*/) {
  *event = new float(-1);
  return kSuccess;
}

int cuEventDestroy_v2(float* event) {
  delete event;
  return kSuccess;
}

int cuEventRecord(float* event, void* /*stream*/) {
  if (current == nullptr) return kInvalidContext;
  *event = current->milliseconds;
  return kSuccess;
}

int cuEventQuery(float* event) { return *event < 0 ? kInvalidValue : kSuccess; }

int cuEventElapsedTime(float* milliseconds, float* start, float* end) {
  *milliseconds = *end - *start;
  return *start < 0 || *end < 0 ? kInvalidValue : kSuccess;
}

}  // extern "C"
}  // namespace muster::doubles
