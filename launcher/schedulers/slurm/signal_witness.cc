#include "launcher/schedulers/slurm/signal_witness.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>

#include <array>
#include <csignal>
#include <utility>

#include "launcher/base/event/background.h"
#include "launcher/base/files.h"
#include "launcher/runtime/process/spawn.h"

namespace muster {
namespace {

// How much later than us the child may get the signal and report it.
constexpr int kReportTimeMs = 500;

[[noreturn]] void Witness(pid_t parent, int sightings,
                          const std::vector<int>& watched) {
  sigset_t signals;
  sigfillset(&signals);
  pthread_sigmask(SIG_SETMASK, &signals, nullptr);
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, "muster-witness");
  CloseInheritedDescriptors(sightings);
  for (int fd = 0; fd < 3; ++fd) close(fd);
  sigemptyset(&signals);
  for (const int signal : watched) sigaddset(&signals, signal);
  while (getppid() == parent) {
    if (sigwaitinfo(&signals, nullptr) > 0) WriteFully(sightings, "!");
  }
  _exit(0);
}

}  // namespace

SignalWitness::SignalWitness(const Environment& environment,
                             const std::vector<int>& signals) {
  std::array<int, 2> ends{};
  if (!Lookup(environment, "SLURM_TASK_PID") ||
      pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
    return;
  }
  sightings_.Reset(ends[0]);
  const UniqueFd childs_end(ends[1]);
  const pid_t self = getpid();
  if (fork() == 0) Witness(self, childs_end.get(), signals);
}

bool SignalWitness::GotOneToo() const {
  if (!sightings_.valid()) return false;
  pollfd readable{.fd = sightings_.get(), .events = POLLIN};
  poll(&readable, 1, kReportTimeMs);
  char sighting = 0;
  return read(sightings_.get(), &sighting, 1) == 1;
}

void SignalWitness::ForwardUnlessSeen(Loop& loop,
                                      std::function<void()> forward) const {
  if (!sightings_.valid()) return forward();
  InBackground(
      loop, [this] { return GotOneToo(); },
      [forward = std::move(forward)](bool seen) {
        if (!seen) forward();
      });
}

}  // namespace muster
