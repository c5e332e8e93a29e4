#include "launcher/commands/pipeline/setup.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/base/random_id.h"
#include "launcher/base/wording.h"
#include "launcher/commands/pipeline/definition.h"
#include "launcher/commands/pipeline/names.h"
#include "launcher/runtime/security/token.h"
#include "launcher/runtime/setup/job_options.h"
#include "launcher/runtime/setup/listeners.h"
#include "launcher/runtime/setup/worker_command.h"
#include "launcher/runtime/setup/worker_options.h"

namespace muster::pipeline {

absl::StatusOr<Setup> ReadSetup(const LaunchPlan& plan) {
  Setup setup{.plan = plan};
  const PipelineFlags& pipeline = plan.pipeline;
  ASSIGN_OR_RETURN(setup.steps, ParsePipeline(pipeline.text, pipeline.file));
  std::vector<std::string> known;
  for (const Step& step : setup.steps) known.push_back(step.name);
  for (const std::string& name : pipeline.rerun) {
    if (std::ranges::count(known, name) == 0) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--rerun names '%s', which is no step. %s", name,
                          Alternatives(name, known)));
    }
    setup.rerun.insert(name);
  }
  if (const Given<NodeCount>& nodes = plan.placement.nodes) {
    RETURN_IF_ERROR(CheckNodes(setup.steps, nodes->max, pipeline.file));
  }
  RETURN_IF_ERROR(CheckFramework(plan.workers.framework));
  return setup;
}

absl::Status SetUpNode(Setup& setup) {
  NodeOptions& node = setup.node;
  node.environment = CurrentEnvironment();
  // The token's file may be a pipe, which can be read only once. So the steps
  // and the pipeline's own job all get the secret by its variable.
  ASSIGN_OR_RETURN(setup.token,
                   TakeToken(setup.plan.secret.token_file, node.environment));
  setup.plan.secret.token_file.clear();
  if (!setup.token.empty()) node.environment[kTokenVariable] = setup.token;

  const std::optional<std::string>& given_id = setup.plan.placement.job_id;
  LaunchPlan plan = setup.plan;
  plan.placement.job_id = given_id.value_or("pipeline");
  // These apply to the steps, and not to the pipeline's own job.
  plan.failures.max_restarts = 0;
  plan.failures.hang_timeout = absl::ZeroDuration();
  plan.failures.preflight.clear();
  RETURN_IF_ERROR(SetJobOptions(plan, node));
  RETURN_IF_ERROR(SetWorkerOptions(plan, node));
  proto::JobRules& rules = *node.agent.hello.mutable_rules();
  RETURN_IF_ERROR(CheckNodes(setup.steps, static_cast<int>(rules.max_nodes()),
                             plan.pipeline.file));
  if (node.hosting == Hosting::kAlone) {
    rules.set_job_id(Printable(
        given_id.value_or(absl::StrFormat("pipeline-%04x", RandomId() >> 48))));
  }
  ASSIGN_OR_RETURN(setup.telemetry, OpenTelemetry(plan.monitoring));
  setup.telemetry.metrics_listener.reset();

  node.agent.hello.set_workers(1);
  node.agent.hello.set_runs_once(true);
  node.serves_store = false;
  node.workers.program = {"muster", "pipeline"};
  node.workers.arguments = {plan.pipeline.file};
  return absl::OkStatus();
}

}  // namespace muster::pipeline
