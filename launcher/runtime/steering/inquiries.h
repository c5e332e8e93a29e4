#ifndef LAUNCHER_RUNTIME_STEERING_INQUIRIES_H_
#define LAUNCHER_RUNTIME_STEERING_INQUIRIES_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "common/environment.h"
#include "common/rank_set.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/steering/log_reader.h"
#include "launcher/runtime/steering/watched_workers.h"
#include "proto/control.pb.h"
#include "proto/steering.pb.h"

namespace muster {

// Answers what the master passes on about this node's workers. Must live for as
// long as the loop runs, and keeps references to its arguments.
class Inquiries {
 public:
  using Send = std::function<void(const proto::RoutedRequest& reply)>;

  Inquiries(Loop& loop, uint64_t node_id, WatchedWorkers& workers,
            const Environment& environment,
            const std::vector<std::string>& virtual_gpus, Send send);

  void Answer(const proto::RoutedRequest& routed);
  // The workers of a new generation have been started.
  void OnGeneration();
  void OnWorkerExit();
  // What was sent to `muster logs --follow` since the last stream broke is
  // lost. Each reader starts again when it next repeats its request, and skips
  // what it has seen.
  void OnNewStream();

 private:
  using Inquiry = proto::SteeringRequest::Inquiry;
  using Reply = std::function<void(proto::SteeringReply)>;
  // The link, the asker and the tag.
  using ReaderId = std::tuple<uint64_t, uint64_t, uint64_t>;

  struct Reader {
    std::unique_ptr<LogReader> logs;
    absl::Time last_heard;
  };

  void Signal(int signal, const RankSet& ranks, const Reply& reply);
  void TakeNextStacks();
  void ReadLogs(const ReaderId& id, const Inquiry::Logs& request, RankSet ranks,
                const Reply& reply);
  void WatchOutput();
  void ForgetSilentReaders();

  Loop& loop_;
  const uint64_t node_id_;
  WatchedWorkers& workers_;
  const Environment& environment_;
  const std::vector<std::string>& virtual_gpus_;
  const Send send_;

  // One at a time, since a process can have only one tracer.
  std::deque<std::pair<RankSet, Reply>> stack_requests_;
  std::map<ReaderId, Reader> readers_;
  Timer reader_timer_;
  std::shared_ptr<const WatchedGeneration> followed_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_STEERING_INQUIRIES_H_
