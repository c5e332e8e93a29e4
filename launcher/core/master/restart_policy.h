// Whether a job goes on after a generation, and how soon.
#ifndef LAUNCHER_CORE_MASTER_RESTART_POLICY_H_
#define LAUNCHER_CORE_MASTER_RESTART_POLICY_H_

#include "absl/time/time.h"
#include "proto/control.pb.h"

namespace muster {

class RestartPolicy {
 public:
  // Given a verdict with its cause and restart count, fills in `final`,
  // `restarts_next` and `restart_delay_us`.
  void Decide(const proto::JobRules& rules, absl::Duration generation_age,
              proto::Verdict& verdict);

 private:
  int quick_failures_ = 0;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_MASTER_RESTART_POLICY_H_
