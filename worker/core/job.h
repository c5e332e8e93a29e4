#ifndef WORKER_CORE_JOB_H_
#define WORKER_CORE_JOB_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/environment.h"
#include "worker/core/call.h"
#include "worker/core/group_members.h"

namespace muster::proto {
class WorkerReply;
class WorkerRequest;
}  // namespace muster::proto

namespace muster::worker {

class AgentClient;

// The defaults describe a job of one.
struct Placement {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int local_world_size = 1;
  int generation = 1;
  int device = 0;
  std::string address;
};

// What a rank sends to a meeting, which is a barrier through the master that
// also exchanges values; see Meet in proto/worker.proto.
struct Meeting {
  std::string name;
  int nccl_version = 0;
  std::string value;
  std::string problem;
  std::string gpu;
};

// $MUSTER_TIMEOUT, or 10 minutes.
absl::StatusOr<Milliseconds> DefaultTimeout(const Environment& environment);

// This process's membership of a job. Thread-safe. Destroying it without Detach
// tells the agent that the worker has failed.
class Job {
 public:
  // Attaches to the launcher's agent, or starts an agent, or makes a job of
  // one, as the environment says.
  static absl::StatusOr<std::unique_ptr<Job>> Join(
      const Environment& environment, const Call& call);
  ~Job();

  const Placement& placement() const { return placement_; }
  const Environment& environment() const { return environment_; }
  Failure& failure() { return failure_; }

  // Waits for every member. Returns their values that are not empty, by rank.
  absl::StatusOr<std::vector<std::string>> Meet(const GroupMembers& members,
                                                const Meeting& meeting,
                                                const Call& call);

  // Asks the agent. A job of one first starts it.
  absl::StatusOr<proto::WorkerReply> Request(proto::WorkerRequest request,
                                             const Call& call);

  // The library's own keys, which users cannot see. Get waits for the key.
  absl::Status Put(const std::string& key, const std::string& value,
                   const Call& call);
  absl::StatusOr<std::string> Get(const std::string& key, const Call& call);

  void Detach();

  // After Detach: waits until an agent that Join started has ended, and no
  // longer holds the rank and the port that the next one needs.
  absl::Status WaitForOwnAgent(const Call& call);

  // For a forked child, whose copy of the socket would hide its parent's death.
  // The object must then be neither used nor destroyed.
  void CloseAfterFork();

 private:
  explicit Job(Environment environment);
  absl::StatusOr<Placement> Attach(const std::string& ticket, const Call& call);
  absl::Status StartLateAgent();

  const Environment environment_;
  Placement placement_;
  Failure failure_;
  bool own_agent_ = false;
  bool alone_ = false;  // it joined without an agent
  std::mutex starting_agent_;
  std::atomic<bool> has_agent_ = false;  // only then may `agent_` be read
  std::unique_ptr<AgentClient> agent_;
};

}  // namespace muster::worker

#endif  // WORKER_CORE_JOB_H_
