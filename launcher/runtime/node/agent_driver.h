#ifndef LAUNCHER_RUNTIME_NODE_AGENT_DRIVER_H_
#define LAUNCHER_RUNTIME_NODE_AGENT_DRIVER_H_

#include <functional>
#include <memory>
#include <utility>

#include "launcher/base/event/loop.h"
#include "launcher/base/event/ticker.h"
#include "launcher/core/agent/agent.h"

namespace muster {

// How the rest of a node reaches the pure agent. `driver->OnSomething(...)`
// delivers an event, and sees to it that a tick follows.
class AgentDriver {
 public:
  explicit AgentDriver(Loop& loop)
      : ticker_(loop, [this](absl::Time now) {
          agent_->Tick(now);
          if (after_tick_) after_tick_();
          return agent_->next_tick();
        }) {}

  // The agent's actions need the driver, so the agent comes last.
  void Start(const AgentSettings& settings, LinkActions& link,
             WorkerActions& workers, NodeActions& node) {
    agent_ =
        std::make_unique<Agent>(settings, link, workers, node, MonotonicNow());
    ticker_.Soon();
  }

  void AfterEachTick(std::function<void()> task) {
    after_tick_ = std::move(task);
  }

  // For a change that the agent learns of by asking.
  void TickSoon() { ticker_.Soon(); }

  Agent& operator*() { return *operator->(); }
  Agent* operator->() {
    ticker_.Soon();
    return agent_.get();
  }

 private:
  std::unique_ptr<Agent> agent_;
  std::function<void()> after_tick_;
  Ticker ticker_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_AGENT_DRIVER_H_
