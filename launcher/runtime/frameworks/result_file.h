// Where a worker of a pipeline's step writes its result.
#ifndef LAUNCHER_RUNTIME_FRAMEWORKS_RESULT_FILE_H_
#define LAUNCHER_RUNTIME_FRAMEWORKS_RESULT_FILE_H_

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"

namespace muster {

// The pipeline sets the folder for the step's agent, and the agent sets the
// file for each worker.
inline constexpr char kResultFolderVariable[] = "MUSTER_RESULT_FOLDER";
inline constexpr char kResultFileVariable[] = "MUSTER_RESULT_FILE";

// The name has the generation and the rank, so that what another rank or an
// earlier generation wrote is never taken for the result.
inline std::string ResultFile(const std::string& folder, uint32_t generation,
                              uint32_t rank) {
  return absl::StrCat(folder, "/result-", generation, "-", rank, ".json");
}

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_FRAMEWORKS_RESULT_FILE_H_
