// The library lives in someone else's process, and leaves its signals alone.
#ifndef WORKER_CORE_SIGNALS_H_
#define WORKER_CORE_SIGNALS_H_

#include <csignal>
#include <ctime>

namespace muster::worker {

// Threads started in this scope never receive the program's signals.
class AllSignalsBlocked {
 public:
  AllSignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  AllSignalsBlocked(const AllSignalsBlocked&) = delete;
  AllSignalsBlocked& operator=(const AllSignalsBlocked&) = delete;
  ~AllSignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_;
};

// In this scope, writing to a dead peer is an error and not a fatal signal.
class SigpipeDiscarded {
 public:
  SigpipeDiscarded() {
    sigemptyset(&sigpipe_);
    sigaddset(&sigpipe_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe_, &before_);
  }
  SigpipeDiscarded(const SigpipeDiscarded&) = delete;
  SigpipeDiscarded& operator=(const SigpipeDiscarded&) = delete;
  ~SigpipeDiscarded() {
    if (sigismember(&before_, SIGPIPE) == 1) return;
    const timespec no_wait = {};
    sigtimedwait(&sigpipe_, nullptr, &no_wait);
    pthread_sigmask(SIG_UNBLOCK, &sigpipe_, nullptr);
  }

 private:
  sigset_t sigpipe_;
  sigset_t before_;
};

}  // namespace muster::worker

#endif  // WORKER_CORE_SIGNALS_H_
