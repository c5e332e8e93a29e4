// The life of a job, as its master decides it:
//
//   waiting for nodes -> a round -> a generation -> a verdict -> closed
//          ^----------------'---------------------------'
//
// job.cc has the events and what nodes are told, job_forming.cc the way to a
// generation, job_ending.cc the way from there to a verdict, job_saving.cc how
// a standing master outlasts a restart, and job_steering.cc the user's
// commands.
#ifndef LAUNCHER_CORE_MASTER_JOB_H_
#define LAUNCHER_CORE_MASTER_JOB_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "launcher/core/alarm.h"
#include "launcher/core/job_observer.h"
#include "launcher/core/kv/key_table.h"
#include "launcher/core/master/exchange.h"
#include "launcher/core/master/generation.h"
#include "launcher/core/master/restart_policy.h"
#include "launcher/core/master/roster.h"
#include "launcher/core/master/round.h"
#include "launcher/core/master/voter_sets.h"
#include "proto/control.pb.h"

namespace muster {

namespace proto {
class JobView;
class SavedJob;
}  // namespace proto

// An agent that is alive dials again within milliseconds of losing its stream.
inline constexpr absl::Duration kRedialTime = absl::Seconds(1);

struct MasterIdentity {
  uint64_t master_id = 0;
  NodeId host_node = 0;  // the agent in the same process
  std::string host;
  bool at_endpoint = true;        // as opposed to a standby, under --failover
  JobStorage* storage = nullptr;  // of a standing master, which has no agent
  bool has_secret = false;        // which every stream has then shown
  JobObserver* observer = nullptr;
};

class Job {
 public:
  class Nodes {
   public:
    virtual ~Nodes() = default;
    virtual void Send(const NodeRecord& node,
                      const proto::MasterMessage& message) = 0;
    // Closes its stream and removes it from the roster.
    virtual void Drop(NodeId node) = 0;
    virtual void GrantLease(const NodeRecord& node, absl::Time now) = 0;
    // To those who watch the job.
    virtual void PublishStart(uint32_t generation) = 0;
    virtual void PublishVerdict(const proto::Verdict& verdict) = 0;
  };

  // Keeps references to all its arguments.
  Job(const MasterIdentity& identity, const proto::JobRules& rules,
      Roster& roster, Nodes& nodes, Alarm& alarm);

  // Each is called once the roster has the news.
  void OnHello(NodeRecord& node, absl::Time now);
  void OnStatus(const NodeRecord& node, absl::Time now);
  void OnExchange(NodeId node, const proto::ExchangeRequest& request);
  // Called while the node is still in the roster.
  void OnLost(const NodeRecord& node, absl::Time now);

  void Advance(absl::Time now);

  // Without the lists of nodes and verdicts, and with them.
  proto::JobView Summary(absl::Time now) const;
  proto::JobView View(absl::Time now) const;
  // The user's commands. Errors are for the user, and an Advance must follow.
  absl::Status Restart(const std::string& by);
  absl::Status Drain(const std::set<NodeId>& nodes, bool force,
                     const std::string& by);
  void Stop(const std::string& by, bool kill, absl::Time now);

  // Takes up what the storage was given. False if it makes no sense.
  bool Restore(const proto::SavedJob& saved, const std::vector<Record>& records,
               absl::Time now);

  // How long from now the node's workers may run.
  absl::Duration LeaseFor(NodeId node, absl::Time now) const;
  // When the node counts as lost, unless it is heard before. If another
  // generation can follow, every lease that it was granted is over by then.
  absl::Time LostAt(const NodeRecord& node) const;

  // For a master that saves the keys of the job's lifetime.
  KeyTable& keys() { return keys_; }

  // As of the last Advance: how many nodes' news the usual next step needs. Any
  // other step is taken all the same, but may come a little later.
  size_t awaited_nodes() const { return awaited_nodes_; }

  bool running() const { return generation_.has_value(); }
  bool HasPlace(NodeId node) const {
    return generation_ && generation_->Find(node) != nullptr;
  }
  bool closed() const { return closed_; }
  bool has_begun() const { return latest_round_.round() > 0; }
  int exit_status() const { return conclusion_.verdict().exit_status(); }
  // Whether a quorum of an established job is connected, under --failover.
  bool HasConnectedQuorum() const;

 private:
  // job.cc
  void AdoptHistory(const proto::Hello& hello, absl::Time now);
  void Direct(const NodeRecord& node, absl::Time now);
  void Broadcast(const proto::MasterMessage& message);
  void Notify(const std::string& notice);
  void PublishQuorum();
  void TellWaiting(NodeRecord& node, const std::string& progress, bool spare);
  const Generation::Member* ActiveMember(NodeId node) const;
  bool IsLastGeneration() const;
  bool HasQuorum() const;
  std::vector<NodeRecord*> Candidates() const;

  // job_forming.cc
  void Form(absl::Time now);
  bool LastCallIsOver(size_t candidates, absl::Time now);
  void BeginRound(const std::vector<NodeRecord*>& candidates, absl::Time now);
  void AdvanceRound(absl::Time now);
  void AbandonRound();
  void StartGeneration(const std::vector<NodeRecord*>& members, absl::Time now);
  void OpenExchange(const Generation& generation);
  void ShowProgress(absl::FunctionRef<std::string()> progress, absl::Time now);
  void FailToForm(const std::string& detail, absl::Time now);

  // job_ending.cc
  void Supervise(Generation& generation, absl::Time now);
  void Conclude(const Generation& generation, absl::Time now);
  void SeeOffIdleNodes(absl::Time now);
  void SeeOffLeaver(const NodeRecord& node, absl::Time now);
  void KeepOut(const NodeRecord& node, absl::Time now);
  void SeeOffDrained(const NodeRecord& node);
  void Dismiss(const NodeRecord& node, int status, const std::string& reason);
  bool CanDoWithout(const NodeRecord& node) const;
  proto::Verdict NewVerdict(absl::Time now) const;
  void Announce(proto::Verdict verdict);

  // job_steering.cc
  absl::Status CheckRestartable() const;
  absl::Status CheckDrainable(const std::set<NodeId>& nodes) const;

  // job_saving.cc
  void SaveIfChanged();
  void SaveEnding(const NodeRecord& node) const;
  bool RestoreEnding(const Record& record, absl::Time now);
  void RestoreGeneration(const proto::SavedJob& saved, absl::Time now);

  const MasterIdentity& identity_;
  const proto::JobRules& rules_;
  Roster& roster_;
  Nodes& nodes_;
  Alarm& alarm_;

  absl::Time began_ = absl::InfiniteFuture();
  uint32_t generations_ = 0;
  uint32_t restarts_used_ = 0;
  bool closed_ = false;
  size_t awaited_nodes_ = 0;

  proto::Prepare latest_round_;
  std::optional<Round> round_;
  std::optional<Generation> generation_;
  KeyTable keys_;
  std::optional<Exchange> exchange_;
  std::string stop_sent_;
  proto::Conclusion conclusion_;         // the latest
  std::deque<proto::Verdict> verdicts_;  // the last few, without stacks
  RestartPolicy restart_policy_;
  absl::Time no_round_before_ = absl::InfinitePast();

  // Of the last generation: under this master, and under an earlier one.
  std::vector<std::string> former_hosts_;
  uint32_t inherited_size_ = 0;

  Stopwatch too_few_;
  Stopwatch last_call_;
  Stopwatch unexplained_;
  std::vector<std::string> kept_out_;
  std::deque<absl::Time> keep_outs_told_;  // lately
  bool host_kept_out_ = false;
  bool warned_of_ranks_ = false;

  VoterSets voter_sets_;
  proto::MasterMessage quorum_;  // as last published

  uint32_t times_restored_ = 0;
  std::string saved_stage_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_MASTER_JOB_H_
