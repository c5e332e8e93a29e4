// The driver is the process that runs a pipeline's steps on one node. This is
// its I/O: its agent, its signals, and the one step that runs at a time. It
// blocks, and has no thread, so it can fork.
#ifndef LAUNCHER_COMMANDS_PIPELINE_DRIVER_H_
#define LAUNCHER_COMMANDS_PIPELINE_DRIVER_H_

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/framing.h"
#include "common/key_client.h"
#include "common/unique_fd.h"
#include "launcher/runtime/node/options.h"
#include "launcher/schedulers/slurm/signal_witness.h"
#include "proto/driver.pb.h"

namespace muster::pipeline {

using Place = proto::ToDriver::Place;

// Once the pipeline's job is ending, or a stop signal has come, all that waits
// returns Aborted, and only Leave is of use.
class Driver : public KeyClient {
 public:
  struct StepExit {
    int wait_status = 0;
    bool cancelled = false;  // by another node
  };

  struct Ending {
    int status = 0;
    std::string account;
  };

  explicit Driver(const NodeOptions& options);

  absl::Status StartAgent(const std::string& scratch);
  absl::StatusOr<Place> AwaitPlace();
  absl::Status Pause(absl::Duration time);

  // For each request to the store from now on.
  void set_timeout(absl::Duration timeout) { timeout_ = timeout; }

  // Calls `job`, which must not return, in a child. The child gets our signals,
  // and is stopped if the pipeline ends or the key `cancel_key` is set.
  absl::StatusOr<StepExit> RunStep(absl::FunctionRef<void()> job,
                                   const std::string& cancel_key);

  // Returns how the pipeline ended for all nodes: as given, unless something
  // else had ended it first. If this node has lost output, 74 replaces 0.
  Ending Leave(const Ending& own);

  // Prints one of muster's own messages.
  void Say(const std::string& text);
  // Waits for the reader: after a stop signal, only while it makes progress.
  // Returns 0 or an errno value, which is ETIMEDOUT if the reader has stopped.
  int Write(int fd, std::string_view bytes);
  void NoteLostOutput() { lost_output_ = true; }

 private:
  absl::StatusOr<proto::StoreReply> Ask(proto::StoreRequest request) override;
  bool DeadlinePassed() const override { return false; }

  uint64_t Request(proto::StoreRequest request, absl::Duration timeout);
  void Tell(const proto::DriverMessage& message);
  absl::Status Interruption() const;

  // Waits for events, and takes all that have come.
  void HandleEvents(absl::Duration timeout = absl::InfiniteDuration());
  void TakeSignals();
  void TakeMessages();
  void OnSignal(int signal);
  void StopStep(int signal);
  void PassOnStop(int signal);

  const NodeOptions& options_;
  const SignalWitness witness_;
  UniqueFd signals_;
  int own_signal_ = 0;
  bool killing_ = false;  // by a second Ctrl-C
  bool lost_output_ = false;
  bool stderr_has_stalled_ = false;

  pid_t agent_ = 0;
  UniqueFd socket_;
  FrameReader frames_;
  absl::Duration timeout_;
  uint64_t last_request_ = 0;
  std::map<uint64_t, absl::StatusOr<proto::StoreReply>> replies_;
  std::optional<Place> place_;
  bool job_ends_ = false;
  std::string verdict_;

  pid_t step_ = 0;  // until it is reaped
  int step_status_ = 0;
  bool step_was_told_ = false;
};

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_DRIVER_H_
