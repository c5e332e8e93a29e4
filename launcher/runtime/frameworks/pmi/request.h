#ifndef LAUNCHER_RUNTIME_FRAMEWORKS_PMI_REQUEST_H_
#define LAUNCHER_RUNTIME_FRAMEWORKS_PMI_REQUEST_H_

#include <map>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace muster {

// The words of a line of PMI-1, such as `cmd=get kvsname=job key=address`.
using PmiRequest = std::map<std::string, std::string>;

// `line` has no newline. A `value` or `message` takes the rest of it, spaces
// and all. Returns nullopt unless every word is NAME=VALUE.
std::optional<PmiRequest> ParsePmiRequest(absl::string_view line);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_FRAMEWORKS_PMI_REQUEST_H_
