#include "worker/steps/stop_signal.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>

namespace muster::worker {
namespace {

enum class State { kReleased, kHeld, kArrived };

std::atomic<State> state = State::kReleased;
std::atomic<pid_t> holder = 0;
std::atomic<int> event = -1;
std::atomic<pid_t> event_owner = 0;
struct sigaction own_handling;

void OnSignal(int /*signal*/) {
  const int saved_errno = errno;
  State seen = State::kHeld;
  // A forked child inherits this handler, but has no loop.
  if (getpid() == holder &&
      (state.compare_exchange_strong(seen, State::kArrived) ||
       seen == State::kArrived)) {
    eventfd_write(event, 1);
  } else {
    sigaction(SIGTERM, &own_handling, nullptr);
    kill(getpid(), SIGTERM);
  }
  errno = saved_errno;
}

bool IsInstalled() {
  struct sigaction present = {};
  sigaction(SIGTERM, nullptr, &present);
  return present.sa_handler == OnSignal;
}

State Restore() {
  if (IsInstalled()) sigaction(SIGTERM, &own_handling, nullptr);
  return state.exchange(State::kReleased);
}

}  // namespace

int StopSignalFd() {
  if (event_owner.exchange(getpid()) != getpid())
    event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  return event;
}

bool TakeStopSignal() {
  eventfd_t count = 0;
  return eventfd_read(StopSignalFd(), &count) == 0;
}

void HoldStopSignal() {
  TakeStopSignal();
  holder = getpid();
  state = State::kHeld;
  struct sigaction handling = {};
  handling.sa_handler = OnSignal;
  handling.sa_flags = SA_RESTART;
  if (!IsInstalled()) sigaction(SIGTERM, &handling, &own_handling);
}

void ReleaseStopSignal() {
  if (Restore() == State::kArrived) kill(getpid(), SIGTERM);
}

void DiscardStopSignal() { Restore(); }

}  // namespace muster::worker
