#include "common/environment.h"

#include <dlfcn.h>
#include <unistd.h>

#include <string_view>

namespace muster {
namespace {

// If we were loaded with RTLD_DEEPBIND, the name `environ` means the C
// library's variable, which stays null once the program has a copy of its own.
char** ProgramsEnviron() {
  void* const found = dlsym(dlopen(nullptr, RTLD_LAZY), "environ");
  return found == nullptr ? environ : *static_cast<char***>(found);
}

}  // namespace

Environment CurrentEnvironment() {
  Environment environment;
  char** const entries = ProgramsEnviron();
  if (entries == nullptr) return environment;  // after clearenv()
  for (char** entry = entries; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals == std::string_view::npos) continue;
    environment.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return environment;
}

std::optional<std::string> Lookup(const Environment& environment,
                                  const std::string& name) {
  const auto found = environment.find(name);
  if (found == environment.end() || found->second.empty()) return std::nullopt;
  return found->second;
}

}  // namespace muster
