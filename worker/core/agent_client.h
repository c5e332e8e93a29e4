#ifndef WORKER_CORE_AGENT_CLIENT_H_
#define WORKER_CORE_AGENT_CLIENT_H_

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/unique_fd.h"
#include "proto/worker.pb.h"
#include "worker/core/call.h"

namespace muster::worker {

// The worker's end of proto/worker.proto. A thread reads the socket, so that a
// notice of failure also reaches a caller that waits in a back end.
// Thread-safe.
class AgentClient {
 public:
  // Sets `failure` when the agent reports that the job has failed, or goes
  // away.
  AgentClient(UniqueFd socket, Failure& failure);
  ~AgentClient();

  // Returns the agent's reply or error. The agent enforces the deadline, as
  // only it knows who is missing; we give up a few seconds later. If the call
  // fails first, the request is withdrawn.
  absl::StatusOr<proto::WorkerReply> Request(proto::WorkerRequest request,
                                             const Call& call);

  // Tells the agent that this worker is done and has not failed. Waits for no
  // reply.
  void Detach();

  // Waits until the agent has closed its end. False if the call ends first.
  bool WaitForClose(const Call& call);

  int socket() const { return socket_.get(); }

 private:
  // Gives up on the connection at `limit`, or soon after `failure` is set.
  void Send(const proto::WorkerRequest& request, Clock::time_point limit,
            const Failure& failure);
  // Returns why the connection ended.
  absl::Status ReadReplies();
  // Whether `ready`, which runs under mutex_, came true before the call failed.
  bool Await(const Call& call, Clock::time_point limit,
             absl::FunctionRef<bool()> ready);

  const UniqueFd socket_;
  Failure& failure_;
  std::timed_mutex send_mutex_;

  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t last_id_ = 0;
  std::map<uint64_t, std::optional<proto::WorkerReply>> awaited_;
  bool closed_ = false;

  std::thread reader_;
};

}  // namespace muster::worker

#endif  // WORKER_CORE_AGENT_CLIENT_H_
