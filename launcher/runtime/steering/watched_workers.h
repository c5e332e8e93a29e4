// What a node's workers show to `muster status`, `logs`, `stacks` and `signal`.
#ifndef LAUNCHER_RUNTIME_STEERING_WATCHED_WORKERS_H_
#define LAUNCHER_RUNTIME_STEERING_WATCHED_WORKERS_H_

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "launcher/runtime/output/backlog.h"
#include "proto/control.pb.h"

namespace muster {

struct WatchedWorker {
  uint32_t rank = 0;
  uint32_t device = 0;  // among the node's visible GPUs
  absl::Time started;
  std::string heartbeat_file;
  std::optional<absl::Time> untouched_at;  // that file's first change time
  // stdout and stderr. Null where the output does not pass through muster.
  std::array<std::shared_ptr<Backlog>, 2> output;

  bool stopping = false;
  std::optional<int> exit_status;
  pid_t exited_pid = 0;
};

struct WatchedGeneration {
  uint32_t number = 0;
  std::vector<WatchedWorker> workers;  // by local rank
};

class WatchedWorkers {
 public:
  using OnStacks = std::function<void(std::vector<proto::NodeStatus::Stack>)>;

  virtual ~WatchedWorkers() = default;

  // The latest generation in which this node had workers, even after they have
  // ended. Never null.
  virtual std::shared_ptr<const WatchedGeneration> watched() const = 0;
  // 0 unless it is running.
  virtual pid_t PidOf(uint32_t local_rank) const = 0;

  // Whether muster started the workers. The two methods below require that.
  virtual bool AreOurChildren() const = 0;
  virtual void SignalWorker(uint32_t local_rank, int signal) = 0;
  virtual void TakeStacks(const std::map<uint32_t, pid_t>& pids_by_rank,
                          OnStacks done) = 0;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_STEERING_WATCHED_WORKERS_H_
