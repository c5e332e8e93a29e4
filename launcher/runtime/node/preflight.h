#ifndef LAUNCHER_RUNTIME_NODE_PREFLIGHT_H_
#define LAUNCHER_RUNTIME_NODE_PREFLIGHT_H_

#include <csignal>
#include <functional>
#include <memory>
#include <string>

#include "launcher/base/event/loop.h"
#include "launcher/runtime/output/console.h"
#include "launcher/runtime/output/relay.h"
#include "launcher/runtime/process/keeper_client.h"

namespace muster {

// Runs --preflight through the keeper. Must live for as long as the loop runs.
class Preflight {
 public:
  // `problem` is empty if the command passed. `survivors` names processes of it
  // that outlasted SIGKILL.
  using OnDone = std::function<void(const std::string& problem,
                                    const std::string& survivors)>;

  Preflight(Loop& loop, KeeperClient& keeper, Outputs& outputs)
      : loop_(loop),
        keeper_(keeper),
        outputs_(outputs),
        timer_(loop, [this] { OnTimeout(); }) {}

  void Run(const std::string& command, absl::Duration timeout,
           const OnDone& done);
  void Kill() { keeper_.Stop(process_, SIGKILL); }

 private:
  void OnTimeout();

  Loop& loop_;
  KeeperClient& keeper_;
  Outputs& outputs_;
  std::unique_ptr<Relay> output_;
  KeeperClient::ProcessHandle process_ = 0;
  absl::Duration timeout_;
  absl::Time deadline_;
  Timer timer_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_PREFLIGHT_H_
