#ifndef WORKER_CALL_REPORTER_H_
#define WORKER_CALL_REPORTER_H_

#include <future>
#include <memory>

#include "common/environment.h"
#include "common/unique_fd.h"
#include "worker/call_log.h"

namespace muster::worker {

// Tells the agent which calls are under way: at once, each second, whenever a
// line comes from the agent, and at the end. It has a thread and a socket of
// its own, so an agent that does not read delays no call, and a long report no
// notice of failure.
class CallReporter {
 public:
  // Null under MUSTER_PROBE=0, and if no agent of this user takes reports.
  static std::unique_ptr<CallReporter> Start(const Environment& environment);
  // Waits only briefly for the last report: a signal handler may call exit()
  // while its thread holds a lock that the report needs.
  ~CallReporter();

  const std::shared_ptr<CallLog>& log() const { return log_; }

  // For a forked child. The object must then be neither used nor destroyed.
  void CloseAfterFork();

 private:
  explicit CallReporter(UniqueFd socket);

  // The thread shares these two.
  const std::shared_ptr<UniqueFd> socket_;
  const std::shared_ptr<CallLog> log_ = std::make_shared<CallLog>();
  std::future<void> ended_;
};

}  // namespace muster::worker

#endif  // WORKER_CALL_REPORTER_H_
