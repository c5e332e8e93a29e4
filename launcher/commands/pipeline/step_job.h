// One node's part of a step, which is an ordinary `muster run`.
#ifndef LAUNCHER_COMMANDS_PIPELINE_STEP_JOB_H_
#define LAUNCHER_COMMANDS_PIPELINE_STEP_JOB_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/environment.h"
#include "launcher/commands/pipeline/driver.h"
#include "launcher/commands/pipeline/inputs.h"
#include "launcher/commands/pipeline/setup.h"

namespace muster::pipeline {

struct StepCommand {
  // Whether $MUSTER_INPUTS can hold them.
  bool InputsFit() const;

  std::vector<std::string> words;
  Environment variables;
  std::string inputs;  // as JSON
};

// The same on all nodes. Fails if a value cannot be passed.
absl::StatusOr<StepCommand> CommandFor(const Step& step,
                                       const InputValues& values);

struct StepEnding {
  enum Kind {
    kCancelled,      // by another node, on which the step failed locally
    kLocalFailure,   // the other nodes may not know of it, and still wait
    kCommonVerdict,  // all have the same verdict, about the workers
  };

  Kind kind = kLocalFailure;
  proto::StepOutcome outcome;  // without a record
  std::string result;          // on node rank 0
  bool lost_output = false;
};

struct StepSite {
  Place place;
  int port = 0;         // that is free on node rank 0
  std::string scratch;  // a folder of this run's own
};

// Returns an error only if the pipeline cannot go on.
absl::StatusOr<StepEnding> RunStepJob(Driver& driver, const Setup& setup,
                                      const Step& step,
                                      const StepCommand& command,
                                      const StepSite& site);

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_STEP_JOB_H_
