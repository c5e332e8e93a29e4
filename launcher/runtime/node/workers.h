#ifndef LAUNCHER_RUNTIME_NODE_WORKERS_H_
#define LAUNCHER_RUNTIME_NODE_WORKERS_H_

#include <functional>
#include <string>

#include "launcher/core/agent/actions.h"
#include "launcher/runtime/steering/watched_workers.h"

namespace muster {

// A node's workers: those that it spawns, or the one that started this agent.
class Workers : public WorkerActions, public WatchedWorkers {
 public:
  // Whether the node's own lines should tell how it ended. If not, a failure is
  // told through Finish.
  virtual bool PrintsVerdicts() const = 0;

  // The last call. `failure` is empty after success.
  virtual void Finish(const std::string& failure, int status,
                      std::function<void()> done) = 0;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_WORKERS_H_
