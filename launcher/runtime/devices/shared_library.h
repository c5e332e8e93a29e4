#ifndef LAUNCHER_RUNTIME_DEVICES_SHARED_LIBRARY_H_
#define LAUNCHER_RUNTIME_DEVICES_SHARED_LIBRARY_H_

#include <dlfcn.h>

#include <string>

#include "absl/strings/str_cat.h"

namespace muster {

// A library that a machine may lack. It is never unloaded: it may have left
// threads or exit handlers behind.
class SharedLibrary {
 public:
  explicit SharedLibrary(const char* name)
      : handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
    if (!loaded()) error_ = dlerror();
  }

  bool loaded() const { return handle_ != nullptr; }

  // Why the library, or else the first missing function, could not be loaded.
  // Empty if all is well.
  const std::string& error() const { return error_; }

  // Null if it is missing.
  template <typename Function>
  void FindOptional(const char* name, Function*& function) const {
    function =
        loaded() ? reinterpret_cast<Function*>(dlsym(handle_, name)) : nullptr;
  }

  template <typename Function>
  void Find(const char* name, Function*& function) {
    FindOptional(name, function);
    if (function == nullptr && error_.empty()) {
      error_ = absl::StrCat("it has no function ", name);
    }
  }

 private:
  void* handle_;
  std::string error_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_DEVICES_SHARED_LIBRARY_H_
