// Tries one copy of a library on this machine. Prints one line: what it found,
// or else, with status 1, why the copy is of no use.
//
//   survey cuda FILE   prints the number of GPUs, and the runtime's version
//   survey nccl FILE   prints NCCL's version, and "real" or "double"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "worker/nccl/abi/cuda.h"
#include "worker/nccl/abi/nccl.h"

namespace muster {
namespace {

[[noreturn]] void Fail(const char* why) {
  std::puts(why);
  std::exit(1);
}

template <typename Function>
Function* Find(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) Fail("it is too old");
  return reinterpret_cast<Function*>(symbol);
}

#define CALL(prefix, Name) Find<prefix::Name##Fn>(library, #prefix #Name)

void SurveyCuda(void* library) {
  int gpus = 0;
  int version = 0;
  cuda::Error error = CALL(cuda, GetDeviceCount)(&gpus);
  if (error == cuda::Error::kSuccess) {
    error = CALL(cuda, RuntimeGetVersion)(&version);
  }
  if (error == cuda::Error::kInsufficientDriver) {
    Fail("there is no NVIDIA driver, or it is too old for this runtime");
  }
  if (error != cuda::Error::kSuccess) Fail(CALL(cuda, GetErrorString)(error));
  std::printf("%d %d.%d\n", gpus, version / 1000, version % 1000 / 10);
}

// NCCL has a CUDA runtime of its own inside, so only a communicator shows that
// it suits the driver.
void SurveyNccl(void* library) {
  const auto require = [&](nccl::Result result) {
    if (result != nccl::Result::kSuccess) {
      Fail(CALL(nccl, GetErrorString)(result));
    }
  };
  int version = 0;
  require(CALL(nccl, GetVersion)(&version));
  if (version < nccl::kMinimumVersion) Fail("it is older than 2.14");
  nccl::UniqueId id = {};
  require(CALL(nccl, GetUniqueId)(&id));
  nccl::Comm comm = nullptr;
  nccl::Config config;
  require(CALL(nccl, CommInitRankConfig)(&comm, 1, id, 0, &config));
  require(CALL(nccl, CommDestroy)(comm));
  std::printf(
      "%d.%d.%d %s\n", version / 10000, version / 100 % 100, version % 100,
      dlsym(library, "muster_cpu_double") == nullptr ? "real" : "double");
}

int Main(int argc, char** argv) {
  const std::string_view kind = argc == 3 ? argv[1] : "";
  if (kind != "cuda" && kind != "nccl") {
    std::fputs("usage: survey cuda|nccl FILE\n", stderr);
    return 2;
  }
  void* library = dlopen(argv[2], RTLD_NOW);
  if (library == nullptr) Fail(dlerror());
  (kind == "cuda" ? SurveyCuda : SurveyNccl)(library);
  return 0;
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) { return muster::Main(argc, argv); }
