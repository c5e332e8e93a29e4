#include "launcher/runtime/node/preflight.h"

#include <fcntl.h>

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"

namespace muster {
namespace {

using proto::KeeperEvent;

constexpr absl::Duration kPreflightLeftoverGrace = absl::Seconds(2);

std::string PreflightProblem(const KeeperEvent::Exited& exit,
                             const std::string& last_lines) {
  std::string problem;
  if (exit.start_errno() != 0) {
    problem = "could not start: " + ErrorText(exit.start_errno());
  } else if (exit.was_stopped()) {
    problem = "did not end within the join timeout";
  } else if (exit.signal() != 0) {
    problem = "was killed by " + SignalName(exit.signal());
  } else if (exit.exit_code() != 0) {
    problem = absl::StrCat("exited with status ", exit.exit_code());
  } else {
    return "";
  }
  const std::string last_line = last_lines.substr(last_lines.rfind('\n') + 1);
  return absl::StrCat("its preflight ", problem, last_line.empty() ? "" : ": ",
                      last_line);
}

}  // namespace

void Preflight::OnTimeout() {
  const absl::Time now = MonotonicNow();
  if (now - deadline_ < absl::Seconds(1)) return Kill();
  // A timer this late was suspended, and the command probably with it.
  deadline_ = now + timeout_;
  timer_.StartAt(deadline_);
}

void Preflight::Run(const std::string& command, absl::Duration timeout,
                    const OnDone& done) {
  auto relay =
      Relay::Open(loop_, {.console = &outputs_.err()}, outputs_.files());
  if (!relay.ok()) {
    return loop_.Post([done, status = relay.status()] {
      done(std::string(status.message()), "");
    });
  }
  output_ = *std::move(relay);
  std::vector<UniqueFd> descriptors;
  descriptors.push_back(output_->TakeWorkersEnd());
  descriptors.emplace_back(fcntl(descriptors[0].get(), F_DUPFD_CLOEXEC, 0));
  proto::KeeperRequest::Spawn spawn;
  spawn.add_arguments("/bin/sh");
  spawn.add_arguments("-c");
  spawn.add_arguments(command);
  timeout_ = timeout;
  deadline_ = MonotonicNow() + timeout;
  timer_.StartAt(deadline_);
  process_ = keeper_.Spawn(
      std::move(spawn), std::move(descriptors),
      [this, done](const KeeperEvent::Exited& exit) {
        timer_.Cancel();
        keeper_.Sweep(kPreflightLeftoverGrace,
                      [this, done, exit](const std::string& survivors) {
                        output_->Finish();
                        done(
                            PreflightProblem(exit, output_->tail().LastLines()),
                            survivors);
                      });
      });
}

}  // namespace muster
