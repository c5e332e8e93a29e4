#include "launcher/commands/pipeline/setup.h"

#include <algorithm>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"
#include "launcher/base/event/signal_watch.h"
#include "launcher/base/random_id.h"
#include "launcher/base/wording.h"
#include "launcher/commands/pipeline/definition.h"
#include "launcher/commands/pipeline/names.h"
#include "launcher/commands/run/job_options.h"
#include "launcher/commands/run/listen_options.h"
#include "launcher/commands/run/worker_options.h"
#include "launcher/runtime/frameworks/framework.h"
#include "launcher/runtime/security/token.h"

namespace muster::pipeline {
namespace {

// A step is placed within the pipeline's job, and has its secret.
constexpr const char* kNotForSteps[] = {
    "nnodes",        "node-rank", "master-addr", "master-port",
    "rdzv-backend",  "rdzv-id",   "standalone",  "env",
    "rdzv-endpoint", "results",   "state-dir",   "rerun"};

absl::Status ReadRerun(const Settings& flags, Setup& setup) {
  std::vector<std::string> known;
  for (const Step& step : setup.steps) known.push_back(step.name);
  const std::string list = flags.Text("rerun", "");
  for (const absl::string_view entry :
       absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    const std::string name(absl::StripAsciiWhitespace(entry));
    if (std::ranges::count(known, name) == 0) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--rerun names '%s', which is no step. %s", name,
                          Alternatives(name, known)));
    }
    setup.rerun.insert(name);
  }
  return absl::OkStatus();
}

absl::Status CheckSize(const Settings& flags, const Setup& setup) {
  const Setting* given = flags.Find("nnodes");
  if (given == nullptr) return absl::OkStatus();
  const std::vector<std::string> ends = absl::StrSplit(given->value, ':');
  int nodes = 0;
  if (ends.front() != ends.back() || !absl::SimpleAtoi(ends[0], &nodes) ||
      nodes < 1) {
    return given->Invalid("one number above 0: a pipeline is not elastic");
  }
  return CheckNodes(setup.steps, nodes, setup.file);
}

}  // namespace

absl::Status ReadPipeline(const CommandLine& line, const std::string& text,
                          Setup& setup) {
  const Settings& flags = line.flags;
  setup.file = line.command[0];
  ASSIGN_OR_RETURN(setup.steps, ParsePipeline(text, setup.file));
  RETURN_IF_ERROR(ReadRerun(flags, setup));
  RETURN_IF_ERROR(CheckSize(flags, setup));
  // An empty one is what a variable that is not set leaves.
  for (const char* name : {"state-dir", "results"}) {
    if (flags.Text(name, ".").empty())
      return flags.Find(name)->Invalid("a path");
  }
  setup.state_dir = flags.Text("state-dir", "");
  setup.results_file = flags.Text("results", "");

  if (const Setting* workers = flags.Find("nproc-per-node")) {
    RETURN_IF_ERROR(CheckWorkerCount(*workers));
  }
  RETURN_IF_ERROR(flags.Choice("store", {"agent", "worker"}).status());
  return flags.Choice("framework", FrameworkNames()).status();
}

absl::Status ReadNode(Settings flags, Setup& setup) {
  NodeOptions& node = setup.node;
  // Its file may be a pipe, which can be read only once.
  if (!flags.Text("token-file", "").empty() || !flags.Has("token-file")) {
    ASSIGN_OR_RETURN(setup.token,
                     TakeToken(flags.Text("token-file", ""), node.environment));
    flags.Erase("token-file");
  }
  if (!setup.token.empty()) node.environment[kTokenVariable] = setup.token;

  const bool has_id = flags.Has("rdzv-id");
  flags.SetDefault("rdzv-id", {"", "pipeline"});
  RETURN_IF_ERROR(ReadJobOptions(flags, node));
  RETURN_IF_ERROR(ReadWorkerOptions(flags, node));
  proto::JobRules& rules = *node.agent.hello.mutable_rules();
  RETURN_IF_ERROR(
      CheckNodes(setup.steps, static_cast<int>(rules.max_nodes()), setup.file));
  if (node.hosting == Hosting::kAlone) {
    rules.set_job_id(has_id
                         ? Printable(flags.Text("rdzv-id", ""))
                         : absl::StrFormat("pipeline-%04x", RandomId() >> 48));
  }
  ASSIGN_OR_RETURN(setup.telemetry, OpenTelemetry(flags));
  setup.telemetry.metrics_listener.reset();
  if (IsIgnored(SIGHUP)) std::erase(node.stop_signals, SIGHUP);

  // These flags were for the steps.
  rules.set_max_restarts(0);
  node.agent.hang_timeout = absl::ZeroDuration();
  node.agent.has_preflight = false;

  node.agent.hello.set_workers(1);
  node.agent.hello.set_runs_once(true);
  node.serves_store = false;
  node.workers.program = {"muster", "pipeline"};
  node.workers.arguments = {setup.file};
  for (const char* name : kNotForSteps) flags.Erase(name);
  setup.step_flags = std::move(flags);
  return absl::OkStatus();
}

}  // namespace muster::pipeline
