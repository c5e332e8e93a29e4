#ifndef BENCH_SCALE_LOAD_GENERATED_LINK_H_
#define BENCH_SCALE_LOAD_GENERATED_LINK_H_

#include <functional>
#include <memory>
#include <optional>

#include "bench/scale_load/load.h"
#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"
#include "launcher/core/agent/actions.h"
#include "launcher/runtime/net/streams.h"
#include "launcher/runtime/node/agent_driver.h"

namespace muster::load {

// A node's own connection and gRPC stream. Unlike MasterLink, it dials without
// a thread, of which thousands would be needed at once.
class GeneratedLink : public LinkActions {
 public:
  // `on_message` sees each message before the agent does.
  GeneratedLink(Loop& loop, const Options& options, AgentDriver& agent,
                std::function<void(const proto::MasterMessage&)> on_message);

  void Dial(const proto::Address& address, absl::Duration timeout) override;
  void Send(const proto::AgentMessage& message) override;
  void HangUp() override { stream_.reset(); }
  void Follow(const std::optional<Leader>& /*leader*/) override {}

  int dials() const { return dials_; }

 private:
  void OnDialed(int error);

  Loop& loop_;
  const Options& options_;
  AgentDriver& agent_;
  std::function<void(const proto::MasterMessage&)> on_message_;

  int dials_ = 0;
  UniqueFd dialing_;
  std::optional<FdWatch> dial_watch_;
  Timer dial_timer_;
  std::unique_ptr<StreamToMaster> stream_;
};

}  // namespace muster::load

#endif  // BENCH_SCALE_LOAD_GENERATED_LINK_H_
