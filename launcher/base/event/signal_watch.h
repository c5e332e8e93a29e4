#ifndef LAUNCHER_BASE_EVENT_SIGNAL_WATCH_H_
#define LAUNCHER_BASE_EVENT_SIGNAL_WATCH_H_

#include <functional>
#include <vector>

#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"

namespace muster {

// Makes signals events of the loop. Create it before any thread, since it works
// by blocking them. That also makes them reach a process with id 1.
class SignalWatch {
 public:
  SignalWatch(Loop& loop, const std::vector<int>& signals,
              std::function<void(int)> on_signal);

 private:
  UniqueFd fd_;
  FdWatch watch_;
};

// Keeps these signals pending until a watch is there to take them.
void BlockSignals(const std::vector<int>& signals);

// For one who watches SIGTSTP: does what that signal would have done, and
// returns when the process goes on.
void StopAsByCtrlZ();

bool IsIgnored(int signal);

}  // namespace muster

#endif  // LAUNCHER_BASE_EVENT_SIGNAL_WATCH_H_
