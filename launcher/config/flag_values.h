// The syntax of the values that a LaunchPlan holds. Each function returns
// InvalidArgument, naming the setting's source and what was expected.
#ifndef LAUNCHER_CONFIG_FLAG_VALUES_H_
#define LAUNCHER_CONFIG_FLAG_VALUES_H_

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "launcher/config/launch_plan.h"
#include "launcher/config/settings.h"

namespace muster {

absl::StatusOr<WorkerCount> ParseWorkerCount(const Setting& setting);
absl::StatusOr<NodeCount> ParseNodeCount(const Setting& setting);
absl::StatusOr<Backend> ParseBackend(const Setting& setting);
// "key=value,key=value". The source of each is "key in --flag".
absl::StatusOr<Settings> ParseKeyValues(const Setting& setting);
absl::StatusOr<std::vector<std::string>> ParseModules(const Setting& setting);
absl::StatusOr<std::vector<int>> ParseExitStatuses(const Setting& setting);
absl::StatusOr<StopSignals> ParseStopSignals(const Setting& setting);
absl::StatusOr<Streams> ParseStreams(const Setting& setting);
absl::StatusOr<std::set<uint32_t>> ParseLocalRanks(const Setting& setting);
// Texts separated by commas. Two commas stand for a comma within a text.
absl::StatusOr<std::vector<std::string>> ParseFilters(const Setting& setting);

}  // namespace muster

#endif  // LAUNCHER_CONFIG_FLAG_VALUES_H_
