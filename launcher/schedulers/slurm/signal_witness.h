#ifndef LAUNCHER_SCHEDULERS_SLURM_SIGNAL_WITNESS_H_
#define LAUNCHER_SCHEDULERS_SLURM_SIGNAL_WITNESS_H_

#include <csignal>
#include <functional>
#include <vector>

#include "common/environment.h"
#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"

namespace muster {

// Depending on the site, Slurm signals a step's tasks or all of its processes.
// In the second case the workers must not get SIGUSR1 from us again. An idle
// child tells which it was: like a worker, it has a session of its own.
class SignalWitness {
 public:
  // Forks only under Slurm. Call it before there is a thread or a keeper.
  explicit SignalWitness(const Environment& environment,
                         const std::vector<int>& signals = {SIGUSR1, SIGUSR2});

  // Call one of these for each of `signals` that arrives. The first may block
  // for half a second. The second calls `forward` unless the child got one too.
  bool GotOneToo() const;
  void ForwardUnlessSeen(Loop& loop, std::function<void()> forward) const;

 private:
  UniqueFd sightings_;  // the child writes a byte for each signal that it gets
};

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_SLURM_SIGNAL_WITNESS_H_
