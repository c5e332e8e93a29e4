#ifndef LAUNCHER_COMMANDS_PIPELINE_RESULTS_FILE_H_
#define LAUNCHER_COMMANDS_PIPELINE_RESULTS_FILE_H_

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "launcher/commands/pipeline/driver.h"
#include "launcher/commands/pipeline/progress.h"

namespace muster::pipeline {

// Writes the file of --results, unless `path` is empty. A file is replaced
// whole. A pipe or a device gets only the first End.
class ResultsFile {
 public:
  ResultsFile(const std::string& path, Driver& driver);

  absl::Status Begin(const Progress& progress);
  // Does nothing for the same status again. Without Begin, it only replaces
  // an earlier run's results by a failure: a spare or a refused node may share
  // the file with nodes that run steps.
  absl::Status End(const Progress& progress, int exit_status);

 private:
  std::string path_;
  Driver& driver_;
  bool is_stream_ = false;
  std::optional<absl::Time> found_at_;
  bool begun_ = false;
  std::optional<int> ended_with_;
};

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_RESULTS_FILE_H_
