#include "bench/scale_load/witness.h"

#include <unistd.h>

#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "bench/scale_load/generated_node.h"
#include "launcher/base/files.h"

namespace muster::load {
namespace {

constexpr absl::Duration kPause = absl::Milliseconds(10);

class Witness : private GeneratedNode::Observer {
 public:
  Witness(Loop& loop, const Options& options)
      : node_(loop, options, options.first_node, *this),
        beat_timer_(loop, [this] { Beat(); }),
        exit_timer_(loop, [this] { Succeed(beats_); }) {
    node_.Join();
  }

 private:
  void Beat() {
    awaited_us_ = absl::ToUnixMicros(MonotonicNow());
    proto::AgentMessage message;
    message.mutable_heartbeat()->set_sent_us(awaited_us_);
    node_.link().Send(message);
  }

  void OnMessage(const proto::MasterMessage& message) override {
    if (message.has_welcome()) {
      if (std::exchange(joined_, true)) Fail("the witness lost its stream");
      WriteFully(STDOUT_FILENO, "joined\n");
      beat_timer_.Start(kPause);
    }
    if (awaited_us_ == 0 || message.ack().sent_us() != awaited_us_) return;
    const absl::Time sent = absl::FromUnixMicros(std::exchange(awaited_us_, 0));
    absl::StrAppendFormat(&beats_, "%.6f %.6f\n",
                          absl::ToDoubleSeconds(sent - absl::UnixEpoch()),
                          absl::ToDoubleSeconds(MonotonicNow() - sent));
    beat_timer_.Start(kPause);
  }

  void OnStarted(GeneratedNode& node) override { node.FinishWork(); }
  void OnVerdict(const proto::Verdict& /*verdict*/) override {}
  // The node must first confirm the verdict, or the master would wait for it.
  void OnEnded() override { exit_timer_.Start(10 * kPause); }
  void OnReply(const proto::WorkerReply& /*reply*/) override {}

  GeneratedNode node_;
  Timer beat_timer_;
  Timer exit_timer_;
  bool joined_ = false;
  int64_t awaited_us_ = 0;
  std::string beats_;
};

}  // namespace

void RunWitness(const Options& options) {
  Loop loop;
  const Witness witness(loop, options);
  loop.Run();
  Fail("the loop has stopped");
}

}  // namespace muster::load
