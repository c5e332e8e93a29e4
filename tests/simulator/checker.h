// Watches a simulated job from outside, and notes the first broken guarantee.
#ifndef TESTS_SIMULATOR_CHECKER_H_
#define TESTS_SIMULATOR_CHECKER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "launcher/core/job_rules.h"
#include "proto/control.pb.h"
#include "tests/simulator/schedule.h"

namespace muster::simulator {

// A master's id and the number of its round.
using GenerationId = std::pair<uint64_t, uint64_t>;

class Checker {
 public:
  Checker(Schedule& schedule, proto::JobRules rules)
      : schedule_(schedule), rules_(std::move(rules)) {}

  void Require(bool holds, const char* guarantee);
  const std::string& violation() const { return violation_; }

  void OnWorkersStart(GenerationId id, NodeId node, const proto::Start& start,
                      uint32_t workers);
  // The node's workers have been suspended, paused or ended, or run again.
  void OnRunning(GenerationId id, NodeId node, bool running);
  void OnWorkerEnd(GenerationId id, bool succeeded);
  void OnHang(GenerationId id) { generations_.at(id).hangs = true; }
  bool Hangs(GenerationId id) const {
    return generations_.contains(id) && generations_.at(id).hangs;
  }
  // The rank that makes it hang, where the calls show that.
  void OnCulprit(GenerationId id, uint32_t rank) {
    generations_.at(id).culprit = rank;
  }
  // A worker has failed with no cause outside itself.
  void OnOwnFault(GenerationId id, uint32_t rank);
  // A process is known by its address.
  void OnMasterSays(const void* process, uint64_t master_id,
                    const proto::MasterMessage& message);
  void OnNodeLearns(const void* process, NodeId node, bool holds_endpoint,
                    const proto::Quorum& quorum);
  // The endpoint's machine has lost its disk.
  void OnMarkLost();
  void OnFinalVerdict(const proto::Verdict& verdict);
  void OnNodeGone(NodeId node) { gone_.insert(node); }
  // A signal, or a failed preflight: the job may end for it.
  void OnExcuse() { excused_ = true; }

  // Something other than a worker has gone wrong, which may hide who was first.
  void OnDisturbance() { disturbed_ = true; }

  // Some master has ended the job, or nodes have given up on theirs.
  bool over() const { return over_; }
  // The job has ended for want of its keys.
  bool lost_keys() const { return lost_keys_; }
  // Whether some voter set has lost too many nodes for --failover to promise
  // anything.
  bool QuorumMayBeLost() const;
  // Whether all workers of a generation of that many nodes are running.
  bool Runs(uint32_t nodes) const;
  GenerationId latest() const { return latest_; }
  const std::set<NodeId>& RunningNodes(GenerationId id) const {
    return generations_.at(id).running;
  }
  // Under --failover: which of the jobs with this id the master belongs to.
  int64_t OriginOfMaster(uint64_t master_id) const {
    return origins_.at(master_id);
  }
  size_t jobs() const { return jobs_.size(); }
  size_t RunningJobs() const;
  size_t generations() const { return generations_.size(); }
  size_t masters() const { return masters_.size(); }

 private:
  struct Generation {
    proto::Start start;
    std::map<uint32_t, std::pair<uint32_t, uint32_t>> ranks_by_node;
    std::set<NodeId> nodes;
    std::set<NodeId> running;
    bool hangs = false;
    bool lost_a_node = false;
    uint32_t alive = 0;
    uint32_t succeeded = 0;
    std::optional<uint32_t> first_fault;
    std::optional<uint32_t> culprit;
  };

  void CheckAlone(GenerationId id);
  void CheckNewJob(const void* process, const proto::VoterSet& set);
  bool KeysMayBeLost() const;
  void CheckRanks(const Generation& generation);
  void CheckVerdict(uint64_t master_id, const proto::Verdict& verdict);

  Schedule& schedule_;
  const proto::JobRules rules_;
  std::string violation_;

  std::map<GenerationId, Generation> generations_;
  GenerationId latest_;
  std::set<uint64_t> masters_;
  std::map<uint64_t, std::string> final_verdicts_;
  std::map<std::pair<uint64_t, uint64_t>, proto::VoterSet> voter_sets_;
  std::set<uint64_t> starting_masters_;  // have sent a Start
  std::set<uint64_t> unmarked_masters_;  // those whose mark was lost
  bool voters_departed_ = false;
  std::map<uint64_t, int64_t> origins_;  // by master
  std::set<int64_t> jobs_;               // by origin
  std::set<const void*> knowing_processes_;
  std::set<NodeId> knowing_nodes_;
  // Those on other machines that the endpoint's machine last knew of.
  std::set<NodeId> marked_voters_;
  std::set<NodeId> gone_;
  bool disturbed_ = false;
  bool blame_is_blurred_ = false;
  bool excused_ = false;
  bool lost_keys_ = false;
  bool over_ = false;
};

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_CHECKER_H_
