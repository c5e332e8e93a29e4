// How far a run has come. Pure.
#ifndef LAUNCHER_COMMANDS_PIPELINE_PROGRESS_H_
#define LAUNCHER_COMMANDS_PIPELINE_PROGRESS_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/commands/pipeline/record.h"
#include "launcher/commands/pipeline/step.h"

namespace muster::pipeline {

class Progress {
 public:
  enum State { kNotRun, kSucceeded, kFailed, kSkipped, kStopped };

  struct Entry {
    State state = kNotRun;
    bool resumed = false;
    std::optional<int> exit_status;
    std::string problem;
  };

  // `steps` must outlive it.
  explicit Progress(const std::vector<Step>& steps);

  void Set(const std::string& step, Entry entry);
  void Succeed(Record record, bool resumed);

  // The records of the steps that have succeeded.
  const Records& done() const { return done_; }
  // A step that `step` needs, and that has not succeeded.
  std::optional<std::string> UnmetNeed(const Step& step) const;

  // Of the step that stopped the run, or else of the first that failed.
  int ExitStatus() const;
  // Lists the steps that did not succeed. Empty if the exit status is 0.
  std::string Summary() const;
  // For --results. A run that has not ended has no `exit_status`.
  std::string ResultsJson(std::optional<int> exit_status) const;

 private:
  std::vector<std::string> StepsThat(State state) const;

  const std::vector<Step>& steps_;
  std::map<std::string, Entry> entries_;
  Records done_;
};

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_PROGRESS_H_
