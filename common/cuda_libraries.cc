#include "common/cuda_libraries.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/cuda_folders.h"
#include "common/environment.h"

namespace muster {
namespace {

using Names = std::vector<std::string>;

constexpr int kFlags = RTLD_NOW | RTLD_LOCAL;

struct Runtime {
  const char* name;
  int oldest_driver;  // Within a major version, any driver serves any runtime.
};
constexpr std::array<Runtime, 3> kRuntimes = {{{"libcudart.so.13", 13000},
                                               {"libcudart.so.12", 12000},
                                               {"libcudart.so.11.0", 11000}}};

bool Has(const std::string& folder, const std::string& name) {
  return !folder.empty() && access((folder + name).c_str(), F_OK) == 0;
}

bool HasAny(const std::string& folder, const Names& names) {
  return std::ranges::any_of(
      names, [&](const std::string& name) { return Has(folder, name); });
}

void* Loaded(const Names& names) {
  for (const std::string& name : names) {
    void* handle = dlopen(name.c_str(), kFlags | RTLD_NOLOAD);
    if (handle != nullptr) return handle;
  }
  return nullptr;
}

absl::StatusOr<void*> Open(const char* what, const Names& names,
                           const Names& folders) {
  if (void* handle = Loaded(names)) return handle;
  std::string error;
  for (const std::string& folder : folders) {
    for (const std::string& name : names) {
      if (void* handle = dlopen((folder + name).c_str(), kFlags)) return handle;
      // The most useful error is that of a file that exists but does not load.
      if (Has(folder, name) || (folder.empty() && error.empty())) {
        error = dlerror();
      }
    }
  }
  return absl::UnavailableError(absl::StrFormat(
      "Cannot load %s (%s). Add its folder to LD_LIBRARY_PATH.", what, error));
}

// Some Kubernetes clusters mount the driver in a folder that the linker does
// not search.
absl::StatusOr<void*> OpenPartOfDriver(const char* what, const char* name) {
  return Open(what, {name}, {"", "/usr/local/nvidia/lib64/"});
}

struct Driver {
  int version = INT_MAX;  // Without a driver, the runtime will say so.
  Names runtimes;
  Names too_new;
};

// Also loads the driver, which the runtime and NCCL then find by its name.
Driver AskDriver() {
  Driver driver;
  const absl::StatusOr<void*> library = OpenCudaDriver();
  if (void* ask =
          library.ok() ? dlsym(*library, "cuDriverGetVersion") : nullptr) {
    int version = 0;
    if (reinterpret_cast<int (*)(int*)>(ask)(&version) == 0 && version > 0) {
      driver.version = version;
    }
  }
  for (const Runtime& runtime : kRuntimes) {
    (runtime.oldest_driver <= driver.version ? driver.runtimes : driver.too_new)
        .emplace_back(runtime.name);
  }
  return driver;
}

}  // namespace

absl::StatusOr<void*> OpenCudaDriver() {
  return OpenPartOfDriver("the CUDA driver", "libcuda.so.1");
}

absl::StatusOr<void*> OpenNvml() {
  return OpenPartOfDriver("NVML", "libnvidia-ml.so.1");
}

absl::StatusOr<void*> OpenCudaRuntime() {
  const Driver driver = AskDriver();
  absl::StatusOr<void*> runtime = Open("the CUDA runtime", driver.runtimes,
                                       CudaFolders(CurrentEnvironment()));
  if (runtime.ok() || driver.too_new.empty()) return runtime;
  return absl::UnavailableError(absl::StrFormat(
      "Cannot load a CUDA runtime that the driver supports, which is %s or "
      "older. Add the folder of one to LD_LIBRARY_PATH, or update the driver.",
      CudaVersionText(driver.version)));
}

absl::StatusOr<void*> OpenNccl() {
  const Driver driver = AskDriver();
  OpenNvml().IgnoreError();  // NCCL looks for it by name
  // NCCL has a CUDA runtime linked in, of its toolkit's version. So try last
  // the folders whose toolkit is too new for the driver.
  Names folders = CudaFolders(CurrentEnvironment());
  std::ranges::stable_partition(folders, [&](const std::string& folder) {
    return !HasAny(folder, driver.too_new) || HasAny(folder, driver.runtimes);
  });
  return Open("NCCL", {"libnccl.so.2"}, folders);
}

std::string CudaVersionText(int code) {
  return absl::StrCat(code / 1000, ".", code % 1000 / 10);
}

std::string NcclVersionText(int code) {
  // Before 2.9, the minor version had one digit.
  const int major = code < 10000 ? 1000 : 10000;
  return absl::StrCat(code / major, ".", code % major / 100, ".", code % 100);
}

}  // namespace muster
