// How a rank's loop reaches the other ranks and its storage: through its agent,
// or without one, through the folder.
#ifndef WORKER_STEPS_LOOP_LINK_H_
#define WORKER_STEPS_LOOP_LINK_H_

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/environment.h"
#include "common/unique_fd.h"
#include "proto/snapshot.pb.h"
#include "worker/core/deadline.h"

namespace muster::worker {

struct LoopSettings {
  proto::LoopOptions options;
  Milliseconds timeout{};
  Environment environment;
};

// Called on the link's own thread.
class LoopListener {
 public:
  virtual ~LoopListener() = default;

  // Comes with the first plan of a running loop, and just before it.
  virtual void OnStart(const proto::LoopReply::Start& start) = 0;
  virtual void OnPlan(const proto::LoopPlan& plan) = 0;
  // Nothing follows.
  virtual void OnFailure(const absl::Status& failure) = 0;
  virtual void OnSignal() = 0;
  // The steps that are done, counting the one under way.
  virtual uint64_t Boundary() = 0;
};

class LoopLink {
 public:
  virtual ~LoopLink() = default;

  // From any thread. Does not wait.
  virtual void Send(const proto::LoopStatus& status) = 0;
  // Invalid if there is no room now. The user is told if that lasts.
  virtual absl::StatusOr<UniqueFd> Reserve(const proto::Part& part) = 0;
  virtual void Commit(uint64_t step) = 0;
  // A part of the Start's state.
  virtual absl::StatusOr<UniqueFd> Read(const proto::Part& part) = 0;
};

// `listener` must outlive the link.
absl::StatusOr<std::unique_ptr<LoopLink>> LinkToAgent(
    const LoopSettings& settings, LoopListener& listener);
absl::StatusOr<std::unique_ptr<LoopLink>> LinkToFolder(
    const LoopSettings& settings, LoopListener& listener);

inline void Say(const std::string& line) {
  std::fprintf(stderr, "muster: %s\n", line.c_str());
}

}  // namespace muster::worker

#endif  // WORKER_STEPS_LOOP_LINK_H_
