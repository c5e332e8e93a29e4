#include "launcher/base/event/signal_watch.h"

#include <sys/signalfd.h>

#include <csignal>
#include <utility>

namespace muster {
namespace {

sigset_t Block(const std::vector<int>& signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  return set;
}

UniqueFd OpenSignalFd(const std::vector<int>& signals) {
  const sigset_t set = Block(signals);
  return UniqueFd(signalfd(-1, &set, SFD_CLOEXEC));
}

}  // namespace

SignalWatch::SignalWatch(Loop& loop, const std::vector<int>& signals,
                         std::function<void(int)> on_signal)
    : fd_(OpenSignalFd(signals)),
      watch_(loop, fd_.get(),
             [this, on_signal = std::move(on_signal)](FdWatch::Events) {
               signalfd_siginfo info{};
               if (read(fd_.get(), &info, sizeof info) == sizeof info) {
                 on_signal(static_cast<int>(info.ssi_signo));
               }
             }) {}

void BlockSignals(const std::vector<int>& signals) { Block(signals); }

void StopAsByCtrlZ() {
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTSTP);
  raise(SIGTSTP);
  pthread_sigmask(SIG_UNBLOCK, &stop, nullptr);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
}

bool IsIgnored(int signal) {
  struct sigaction action{};
  sigaction(signal, nullptr, &action);
  return action.sa_handler == SIG_IGN;
}

}  // namespace muster
