#include "launcher/commands/pipeline/runner.h"

#include <sysexits.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/bootstrap.h"
#include "common/status_macros.h"
#include "launcher/base/event/loop.h"
#include "launcher/base/random_id.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/runtime/node/reserved_port.h"

namespace muster::pipeline {
namespace {

// Nothing signals the release of a file lock, so it is polled.
constexpr absl::Duration kLockCheckInterval = absl::Milliseconds(20);

absl::StatusOr<Record> RecordFromPeer(const std::string& text) {
  absl::StatusOr<Record> record = ParseRecord(text);
  if (record.ok()) return record;
  return absl::DataLossError(absl::StrCat("a record from another node ",
                                          record.status().message(), "."));
}

}  // namespace

Runner::Runner(const Setup& setup, Driver& driver, const Place& place,
               std::string scratch, Progress& progress)
    : setup_(setup),
      driver_(driver),
      place_(place),
      scratch_(std::move(scratch)),
      progress_(progress),
      agreement_(driver, place.node_rank()),
      state_(setup.plan.pipeline.state_dir) {}

absl::Status Runner::Prepare() {
  ASSIGN_OR_RETURN(const uint64_t run, ComparePlans());
  RETURN_IF_ERROR(OpenState(run));
  return agreement_.AwaitAll();
}

absl::StatusOr<uint64_t> Runner::ComparePlans() {
  proto::PipelinePlan own;
  own.set_run(RandomId());
  own.set_host(setup_.node.self().host());
  for (const Step& step : setup_.steps) {
    own.add_steps(absl::StrCat(step.name, " ", DefinitionDigest(step),
                               setup_.rerun.contains(step.name) ? "+" : ""));
  }
  ASSIGN_OR_RETURN(
      const std::string agreed,
      agreement_.Best(place_.node_rank() == 0 ? own.SerializeAsString() : ""));
  proto::PipelinePlan first;
  if (!first.ParseFromString(agreed)) {
    return absl::InternalError("Node rank 0's plan cannot be read.");
  }
  const auto [ours, theirs] = std::ranges::mismatch(own.steps(), first.steps());
  if (ours == own.steps().end() && theirs == first.steps().end()) {
    return first.run();
  }
  const std::string& step = ours == own.steps().end() ? *theirs : *ours;
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s differs from the pipeline on %s, at step %s. Give every node the "
      "same file, and the same --rerun.",
      setup_.plan.pipeline.file, first.host(), step.substr(0, step.find(' '))));
}

absl::Status Runner::OpenState(uint64_t run) {
  const absl::Status claimed = state_.Claim(run);
  if (!absl::IsUnimplemented(claimed)) RETURN_IF_ERROR(claimed);
  if (!claimed.ok()) driver_.Say(absl::StrCat("warning: ", claimed.message()));

  if (state_.HasLeftovers()) {
    driver_.Say("waiting for the workers of a killed run to end");
  }
  const absl::Time deadline = MonotonicNow() + JoinTimeout(setup_.node.rules());
  while (state_.HasLeftovers()) {
    RETURN_IF_ERROR(driver_.Pause(kLockCheckInterval));
    if (MonotonicNow() < deadline) continue;
    return absl::DeadlineExceededError(absl::StrFormat(
        "a step of a killed run still holds %s/lock. End its processes.",
        setup_.plan.pipeline.state_dir));
  }
  ASSIGN_OR_RETURN(saved_, state_.Load(setup_.steps));
  state_.Tidy();
  return absl::OkStatus();
}

absl::Status Runner::RunSteps() {
  int number = 0;
  for (const Step& step : setup_.steps) {
    ASSIGN_OR_RETURN(
        const bool goes_on,
        Advance(step, absl::StrFormat("step %s (%d of %d)", step.name, ++number,
                                      setup_.steps.size())));
    if (!goes_on) break;
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Runner::Advance(const Step& step,
                                     const std::string& title) {
  if (const auto unmet = progress_.UnmetNeed(step)) {
    const std::string problem = "it needs " + *unmet;
    driver_.Say(absl::StrCat(title, " is skipped: ", problem));
    progress_.Set(step.name, {.state = Progress::kSkipped, .problem = problem});
    return true;
  }
  const absl::StatusOr<Assignment> assignment =
      AssignmentFor(step, progress_.done());
  const absl::StatusOr<StepCommand> command =
      assignment.ok() ? CommandFor(step, assignment->values)
                      : assignment.status();
  if (!command.ok()) {
    const bool is_kept =
        !assignment.ok() && !setup_.plan.pipeline.state_dir.empty();
    proto::StepOutcome outcome;
    outcome.set_exit_status(EX_DATAERR);
    outcome.set_problem(absl::StrCat(
        command.status().message(),
        is_kept ? ". If you mend that step's script, --rerun it" : ""));
    Fail(step, outcome);
    return true;
  }

  std::string why_not;
  ASSIGN_OR_RETURN(std::optional<Record> found,
                   FindRecord(step, *assignment, why_not));
  if (found) {
    driver_.Say(title + " has finished before");
    Save(*found);
    progress_.Succeed(*std::move(found), /*resumed=*/true);
    return true;
  }
  driver_.Say(title + (why_not.empty() ? " runs" : " runs again: " + why_not));
  progress_.Set(step.name, {.state = Progress::kStopped});
  ASSIGN_OR_RETURN(const proto::StepOutcome outcome,
                   Execute(step, *assignment, *command));
  if (outcome.exit_status() != 0) {
    Fail(step, outcome);
    return !outcome.was_stopped();
  }
  ASSIGN_OR_RETURN(Record record, RecordFromPeer(outcome.record()));
  if (place_.node_rank() != 0) Save(record);
  progress_.Succeed(std::move(record), /*resumed=*/false);
  return true;
}

absl::StatusOr<std::optional<Record>> Runner::FindRecord(
    const Step& step, const Assignment& assignment, std::string& why_not) {
  // The offer that sorts last wins: a usable record ("1") beats a stale one
  // ("0"), and a later one beats an earlier one.
  std::string offer;
  const auto own = saved_.extract(step.name);
  if (own) {
    const std::string flaw = setup_.rerun.contains(step.name)
                                 ? "--rerun names it"
                                 : WhyStale(own.mapped(), assignment);
    offer = flaw.empty() ? absl::StrCat("1", own.mapped().finished, " ",
                                        place_.node_rank())
                         : "0" + flaw;
  }
  ASSIGN_OR_RETURN(const std::string best, agreement_.Best(offer));
  if (!best.starts_with('1')) {
    if (!best.empty()) why_not = best.substr(1);
    return std::nullopt;
  }
  ASSIGN_OR_RETURN(
      const std::string text,
      agreement_.Best(best == offer ? RecordText(own.mapped()) : ""));
  return RecordFromPeer(text);
}

absl::StatusOr<proto::StepOutcome> Runner::Execute(const Step& step,
                                                   const Assignment& assignment,
                                                   const StepCommand& command) {
  if (!command.InputsFit()) {
    driver_.Say(absl::StrFormat(
        "warning: the inputs of step %s are too large for a variable, so "
        "$MUSTER_INPUTS is not set. Read $MUSTER_INPUTS_FILE.",
        step.name));
  }
  // The step may now overwrite the files of its earlier run, so that run's
  // record must go.
  RETURN_IF_ERROR(state_.Forget(step.name));
  const bool is_first = place_.node_rank() == 0;
  UniqueFd port;
  if (is_first) {
    ASSIGN_OR_RETURN(port, ReservePort());
  }
  StepSite site{.place = place_, .scratch = scratch_};
  ASSIGN_OR_RETURN(
      const std::string port_text,
      agreement_.Best(is_first ? absl::StrCat(OwnEnd(port.get()).Port()) : ""));
  ASSIGN_OR_RETURN(site.port, ParseInt("the step's port", port_text, 1, 65535));

  std::string offer;
  if (place_.node_rank() < step.nodes.value_or(place_.nodes())) {
    ASSIGN_OR_RETURN(StepEnding ending,
                     RunStepJob(driver_, setup_, step, command, site));
    if (ending.lost_output) driver_.NoteLostOutput();
    if (is_first && ending.outcome.exit_status() == 0) {
      const Record record{
          .step = step.name,
          .run = absl::StrFormat("%016x", RandomId()),
          .finished = absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", absl::Now(),
                                       absl::UTCTimeZone()),
          .definition = assignment.definition,
          .inputs = assignment.inputs,
          .result = std::move(ending.result)};
      // Saved before the nodes agree: whatever happens to the others, the step
      // has finished.
      Save(record);
      ending.outcome.set_record(RecordText(record));
    }
    if (is_first || ending.kind == StepEnding::kLocalFailure) {
      offer = absl::StrCat(ending.kind, ending.outcome.SerializeAsString());
    }
  }
  // Other nodes may still be running the step, which can take any time.
  driver_.set_timeout(kForEver);
  ASSIGN_OR_RETURN(const std::string best, agreement_.Best(offer));
  driver_.set_timeout(JoinTimeout(setup_.node.rules()));
  proto::StepOutcome outcome;
  if (!best.empty() && outcome.ParseFromString(best.substr(1))) return outcome;
  return absl::DataLossError("node rank 0 did not say how the step ended.");
}

void Runner::Fail(const Step& step, const proto::StepOutcome& outcome) {
  const bool stopped = outcome.was_stopped();
  driver_.Say(absl::StrCat(
      "step ", step.name,
      stopped ? " was stopped: " : " failed: ", outcome.problem()));
  progress_.Set(step.name,
                {.state = stopped ? Progress::kStopped : Progress::kFailed,
                 .exit_status = outcome.exit_status(),
                 .problem = outcome.problem()});
}

// A full disk is no reason to give up what can still be computed.
void Runner::Save(const Record& record) {
  if (const absl::Status saved = state_.Save(record); !saved.ok()) {
    driver_.Say(
        absl::StrFormat("warning: %s. Another run may have to repeat step %s.",
                        saved.message(), record.step));
  }
}

}  // namespace muster::pipeline
