#include "common/cuda_libraries.h"

#include <dlfcn.h>

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/environment.h"

namespace muster {
namespace {

absl::StatusOr<void*> Open(const char* what,
                           const std::vector<std::string>& names) {
  constexpr int kFlags = RTLD_NOW | RTLD_LOCAL;
  for (const std::string& name : names) {
    if (void* handle = dlopen(name.c_str(), kFlags | RTLD_NOLOAD)) {
      return handle;
    }
  }
  const std::string home =
      Lookup(CurrentEnvironment(), "CUDA_HOME").value_or("/usr/local/cuda");
  std::string first_error;
  for (const std::string& folder : {std::string(), home + "/lib64/"}) {
    for (const std::string& name : names) {
      if (void* handle = dlopen((folder + name).c_str(), kFlags)) return handle;
      if (first_error.empty()) first_error = dlerror();
    }
  }
  return absl::UnavailableError(
      absl::StrFormat("Cannot load %s (%s). Add its folder to LD_LIBRARY_PATH.",
                      what, first_error));
}

}  // namespace

absl::StatusOr<void*> OpenCudaRuntime() {
  return Open("the CUDA runtime",
              {"libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0"});
}

absl::StatusOr<void*> OpenCudaDriver() {
  return Open("the CUDA driver", {"libcuda.so.1"});
}

absl::StatusOr<void*> OpenNccl() { return Open("NCCL", {"libnccl.so.2"}); }

std::string NcclVersionText(int code) {
  // Before 2.9, the minor version had one digit.
  const int major = code < 10000 ? 1000 : 10000;
  return absl::StrCat(code / major, ".", code % major / 100, ".", code % 100);
}

}  // namespace muster
