// Takes one node through a pipeline's steps, in step with the other nodes.
#ifndef LAUNCHER_COMMANDS_PIPELINE_RUNNER_H_
#define LAUNCHER_COMMANDS_PIPELINE_RUNNER_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "launcher/commands/pipeline/agreement.h"
#include "launcher/commands/pipeline/driver.h"
#include "launcher/commands/pipeline/progress.h"
#include "launcher/commands/pipeline/record.h"
#include "launcher/commands/pipeline/setup.h"
#include "launcher/commands/pipeline/state_folder.h"
#include "launcher/commands/pipeline/step_job.h"

namespace muster::pipeline {

// Each decision rests on what all nodes have agreed, so that all make it alike.
// An error ends the pipeline. A step that fails does not count as an error.
class Runner {
 public:
  Runner(const Setup& setup, Driver& driver, const Place& place,
         std::string scratch, Progress& progress);

  // Refuses nodes whose pipelines differ, and reads the state.
  absl::Status Prepare();
  absl::Status RunSteps();
  absl::Status AwaitAll() { return agreement_.AwaitAll(); }

 private:
  absl::StatusOr<uint64_t> ComparePlans();
  absl::Status OpenState(uint64_t run);

  // Returns whether the pipeline goes on.
  absl::StatusOr<bool> Advance(const Step& step, const std::string& title);
  // A usable record from any node's state folder. If there are only stale ones,
  // `why_not` says why the step must run again.
  absl::StatusOr<std::optional<Record>> FindRecord(const Step& step,
                                                   const Assignment& assignment,
                                                   std::string& why_not);
  absl::StatusOr<proto::StepOutcome> Execute(const Step& step,
                                             const Assignment& assignment,
                                             const StepCommand& command);
  void Fail(const Step& step, const proto::StepOutcome& outcome);
  void Save(const Record& record);

  const Setup& setup_;
  Driver& driver_;
  const Place place_;
  const std::string scratch_;
  Progress& progress_;
  Agreement agreement_;
  StateFolder state_;
  Records saved_;
};

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_RUNNER_H_
