#include "launcher/core/kv/requests.h"

#include "absl/strings/str_cat.h"
#include "common/store_rules.h"

namespace muster {

using proto::StoreRequest;

Key KeyOf(const StoreRequest& request) {
  switch (request.operation()) {
    case StoreRequest::ONCE_BEGIN:
    case StoreRequest::ONCE_END:
      return {Key::Space::kOnce, "", request.name()};
    case StoreRequest::LOCK:
    case StoreRequest::UNLOCK:
      return {Key::Space::kLock, "", request.name()};
    default:
      return {request.internal() ? Key::Space::kLibrary : Key::Space::kUser,
              request.category(), request.name()};
  }
}

std::string Subject(const StoreRequest& request) {
  const auto named = [&](const char* kind) {
    return absl::StrCat(kind, " '", request.name(), "'");
  };
  if (request.operation() == StoreRequest::BARRIER) return named("barrier");
  const Key::Space space = KeyOf(request).space;
  if (space == Key::Space::kOnce) return named("run-once");
  if (space == Key::Space::kLock) return named("lock");
  return DescribeKey(request.category(), request.name());
}

}  // namespace muster
