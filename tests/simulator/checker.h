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
  void OnWorkerEnd(GenerationId id, bool succeeded);
  // A worker has failed with no cause outside itself.
  void OnOwnFault(GenerationId id, uint32_t rank);
  void OnMasterSays(uint64_t master_id, const proto::MasterMessage& message);
  void OnFinalVerdict(const proto::Verdict& verdict);
  void OnNodeGone(NodeId node) { gone_.insert(node); }
  // A signal, or a failed preflight: the job may end for it.
  void OnExcuse() { excused_ = true; }

  // Something other than a worker has gone wrong, which may hide who was first.
  void OnDisturbance() { disturbed_ = true; }

  // Some master has ended the job, or nodes have given up on theirs.
  bool over() const { return over_; }
  // Nodes that never met the job have formed one of their own.
  bool superseded() const { return superseded_; }
  // Too many of some voter_set are gone for --failover to promise anything.
  bool QuorumMayBeLost() const;
  // Whether all workers of a generation of that many nodes are running.
  bool Runs(uint32_t nodes) const;
  size_t generations() const { return generations_.size(); }
  size_t masters() const { return masters_.size(); }

 private:
  struct Generation {
    proto::Start start;
    std::map<uint32_t, std::pair<uint32_t, uint32_t>> ranks_by_node;
    uint32_t alive = 0;
    uint32_t succeeded = 0;
    std::optional<uint32_t> first_fault;
  };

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
  std::set<NodeId> witnesses_;  // they have run workers of the job
  std::set<NodeId> gone_;
  bool disturbed_ = false;
  bool blame_is_blurred_ = false;
  bool excused_ = false;
  bool over_ = false;
  bool superseded_ = false;
};

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_CHECKER_H_
