#include "launcher/commands/version_text.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/cuda_libraries.h"
#include "common/version.h"

namespace muster {
namespace {

std::string Found(const absl::StatusOr<void*>& library, const char* function,
                  std::string (*spell)(int)) {
  void* const address = library.ok() ? dlsym(*library, function) : nullptr;
  Dl_info place{};
  if (address == nullptr || dladdr(address, &place) == 0) {
    return library.ok()
               ? "not found"
               : absl::StrCat("not found. ", library.status().message());
  }
  int code = 0;
  reinterpret_cast<int (*)(int*)>(address)(&code);
  return absl::StrCat(code > 0 ? spell(code) : "unknown", " (", place.dli_fname,
                      ")");
}

}  // namespace

std::string VersionText(const std::string& commit) {
  return absl::StrFormat(
      "muster %s\ncommit: %s\nNCCL: %s\nCUDA runtime: %s\nCUDA driver: %s\n",
      kVersion, commit, Found(OpenNccl(), "ncclGetVersion", NcclVersionText),
      Found(OpenCudaRuntime(), "cudaRuntimeGetVersion", CudaVersionText),
      Found(OpenCudaDriver(), "cuDriverGetVersion", CudaVersionText));
}

}  // namespace muster
