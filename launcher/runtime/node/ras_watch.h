#ifndef LAUNCHER_RUNTIME_NODE_RAS_WATCH_H_
#define LAUNCHER_RUNTIME_NODE_RAS_WATCH_H_

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/environment.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/probe/call_socket.h"
#include "launcher/runtime/ras/ras_status.h"

namespace muster {

// Samples the calls of one generation's workers through NCCL's RAS service, as
// long as none of them reports by itself.
class RasWatch {
 public:
  // `pid_of` gives a worker's pid, or 0 unless it is running.
  RasWatch(Loop& loop, const Environment& environment, const CallSocket& socket,
           uint32_t nodes, uint32_t workers,
           std::function<pid_t(uint32_t local_rank)> pid_of,
           CallSocket::OnSample on_sample);

 private:
  struct Worker {
    std::map<std::string, uint64_t> begun;
    absl::Duration still;
  };

  void Ask();
  void OnAnswer(uint32_t local_rank, const std::vector<RasGroup>& groups);

  Loop& loop_;
  const Environment& environment_;
  const CallSocket& socket_;
  // Each question goes to all of the job's processes.
  const absl::Duration interval_;
  std::function<pid_t(uint32_t)> pid_of_;
  CallSocket::OnSample on_sample_;
  std::vector<Worker> workers_;
  Timer timer_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_RAS_WATCH_H_
