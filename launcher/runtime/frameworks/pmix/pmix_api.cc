#include "launcher/runtime/frameworks/pmix/pmix_api.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"

namespace muster::pmix {

absl::StatusOr<Api> Load(const std::string& library) {
  // Global, since the plug-ins of some builds do not link to it.
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_GLOBAL);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread loads anything.
  if (handle == nullptr) return absl::NotFoundError(dlerror());
  const char* missing = nullptr;
  const auto find = [&]<typename Function>(Function& function,
                                           const char* name) {
    function = reinterpret_cast<Function>(dlsym(handle, name));
    if (function == nullptr) missing = name;
  };
  Api api{};
  find(api.server_finalize, "PMIx_server_finalize");
  find(api.register_job, "PMIx_server_register_nspace");
  find(api.register_client, "PMIx_server_register_client");
  find(api.error_string, "PMIx_Error_string");
  find(api.server_init, "PMIx_server_init");
  if (missing != nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat(library, " has no ", missing));
  }
  return api;
}

}  // namespace muster::pmix
