#include "launcher/core/master/restart_policy.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "launcher/core/job_rules.h"

namespace muster {
namespace {

using proto::Verdict;

constexpr absl::Duration kQuickFailure = absl::Seconds(30);
constexpr absl::Duration kFirstDelay = absl::Milliseconds(100);

}  // namespace

void RestartPolicy::Decide(const proto::JobRules& rules,
                           absl::Duration generation_age, Verdict& verdict) {
  const Verdict::Cause cause = verdict.cause();
  verdict.set_restarts_next(verdict.restarts_used());
  if (cause == Verdict::SUCCEEDED || cause == Verdict::INTERRUPTED) {
    verdict.set_final(true);
    return;
  }
  const bool crashed =
      cause == Verdict::WORKER_FAILED || cause == Verdict::HUNG;
  // In an elastic job, a change of size uses no restart.
  if (!crashed && IsElastic(rules)) return;
  if (cause == Verdict::REQUESTED) return;

  if (verdict.restarts_used() >= rules.max_restarts() ||
      !verdict.first_failure().start_error().empty()) {
    verdict.set_final(true);
    return;
  }
  if (std::ranges::count(rules.no_restart_on(), verdict.exit_status()) > 0) {
    verdict.add_notes(
        absl::StrFormat("not restarted: --no-restart-on names status %d",
                        verdict.exit_status()));
    verdict.set_final(true);
    return;
  }

  verdict.set_restarts_next(verdict.restarts_used() + 1);
  if (generation_age >= kQuickFailure) quick_failures_ = 0;
  if (!crashed || quick_failures_++ == 0) return;
  verdict.set_restart_delay_us(std::min(
      rules.max_restart_delay_us(),
      absl::ToInt64Microseconds(kFirstDelay * std::exp2(quick_failures_ - 2))));
}

}  // namespace muster
