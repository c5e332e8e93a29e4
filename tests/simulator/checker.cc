#include "tests/simulator/checker.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "launcher/core/goodput/account.h"
#include "launcher/core/rank_list.h"

namespace muster::simulator {

using proto::Verdict;

void Checker::Require(bool holds, const char* guarantee) {
  if (holds || !violation_.empty()) return;
  violation_ = guarantee;
  schedule_.Trace("checker", [&] { return "BROKEN: " + violation_; });
}

void Checker::OnWorkersStart(GenerationId id, NodeId node,
                             const proto::Start& start, uint32_t workers) {
  masters_.insert(id.first);
  const auto [entry, is_new] = generations_.try_emplace(id);
  Generation& generation = entry->second;
  if (is_new) {
    if (latest_.first == id.first) {
      const proto::Start& before = generations_.at(latest_).start;
      Require(start.generation() > before.generation() &&
                  start.restarts_used() >= before.restarts_used(),
              "guarantee 1: a count went backwards");
    }
    generation.start = start;
    latest_ = id;
  }
  const proto::Start& agreed = generation.start;
  Require(start.generation() == agreed.generation() &&
              start.restarts_used() == agreed.restarts_used() &&
              start.world_size() == agreed.world_size() &&
              start.nodes() == agreed.nodes() &&
              start.store().port() == agreed.store().port(),
          "guarantee 1: nodes disagree about their generation");
  Require(start.restarts_used() <= rules_.max_restarts() &&
              start.nodes() >= rules_.min_nodes() &&
              start.nodes() <= rules_.max_nodes() &&
              start.nodes() % rules_.node_multiple() == 0,
          "a generation breaks the job's rules");
  Require(generation.ranks_by_node
              .try_emplace(start.node_rank(), start.first_rank(),
                           start.first_rank() + workers)
              .second,
          "guarantee 1: a node rank was started twice");
  generation.alive += workers;
  generation.nodes.insert(node);
  CheckRanks(generation);
  OnRunning(id, node, true);
}

void Checker::OnRunning(GenerationId id, NodeId node, bool running) {
  std::set<NodeId>& nodes = generations_.at(id).running;
  if (!running) {
    nodes.erase(node);
    // A younger job has yielded to an older one.
    for (const auto& [other_id, other] : generations_) {
      if (id == latest_ && nodes.empty() && !other.running.empty())
        latest_ = other_id;
    }
  } else if (nodes.insert(node).second) {
    CheckAlone(id);
  }
}

void Checker::CheckAlone(GenerationId id) {
  // After these, a new master begins another job: one that had no restart left
  // ended with its master.
  const auto is_left_behind = [&](GenerationId old) {
    return unmarked_masters_.contains(old.first) ||
           !CanReform(rules_, generations_.at(old).start.restarts_used());
  };
  for (const auto& [other_id, other] : generations_) {
    if (other_id == id || other.running.empty()) continue;
    const bool another_job =
        rules_.failover()
            ? origins_.at(id.first) != origins_.at(other_id.first)
            : id.first != other_id.first &&
                  (is_left_behind(other_id) || is_left_behind(id));
    Require(another_job, "guarantee 3: two generations run at once");
  }
}

void Checker::OnNodeLearns(const void* process, NodeId node,
                           bool holds_endpoint, const proto::Quorum& quorum) {
  if (quorum.voter_sets().empty()) return;
  knowing_processes_.insert(process);
  knowing_nodes_.insert(node);
  if (!holds_endpoint) return;
  marked_voters_.clear();
  for (const proto::VoterSet& set : quorum.voter_sets()) {
    for (const proto::VoterSet::Voter& voter : set.voters()) {
      if (!voter.departed() && voter.host() != "n0")
        marked_voters_.insert(voter.node_id());
    }
  }
}

void Checker::OnMarkLost() {
  marked_voters_.clear();
  unmarked_masters_ = starting_masters_;
}

// A second job with the id may begin only where nothing could tell of the
// first.
void Checker::CheckNewJob(const void* process, const proto::VoterSet& set) {
  if (!jobs_.insert(set.origin_us()).second || over_) return;
  Require(!knowing_processes_.contains(process),
          "guarantee 3: a node that knows the job began another");
  std::set<NodeId> accounted_for = gone_;
  for (const proto::VoterSet::Voter& voter : set.voters()) {
    // It has come back, and was cut off before it heard of the first job.
    if (!knowing_nodes_.contains(voter.node_id()))
      accounted_for.insert(voter.node_id());
  }
  Require(std::ranges::includes(accounted_for, marked_voters_),
          "guarantee 3: a master began another job in spite of its mark");
}

void Checker::CheckRanks(const Generation& generation) {
  const bool complete =
      generation.ranks_by_node.size() == generation.start.nodes();
  uint32_t next = 0;
  for (const auto& [node_rank, ranks] : generation.ranks_by_node) {
    Require(node_rank < generation.start.nodes() &&
                (complete ? ranks.first == next : ranks.first >= next),
            "guarantee 1: ranks are not unique and dense");
    next = ranks.second;
  }
  Require(complete ? next == generation.start.world_size()
                   : next <= generation.start.world_size(),
          "guarantee 1: ranks do not add up to the world size");
}

void Checker::OnWorkerEnd(GenerationId id, bool succeeded) {
  Generation& generation = generations_.at(id);
  --generation.alive;
  generation.succeeded += succeeded ? 1 : 0;
}

void Checker::OnOwnFault(GenerationId id, uint32_t rank) {
  std::optional<uint32_t>& first = generations_.at(id).first_fault;
  // Two faults within a message's delay of each other have no order.
  if (std::exchange(first, rank)) blame_is_blurred_ = true;
}

void Checker::OnMasterSays(const void* process, uint64_t master_id,
                           const proto::MasterMessage& message) {
  for (const proto::VoterSet& set : message.quorum().voter_sets()) {
    voter_sets_.try_emplace({set.epoch(), set.master_id()}, set);
    origins_[master_id] = set.origin_us();
    CheckNewJob(process, set);
    voters_departed_ =
        voters_departed_ ||
        std::ranges::any_of(set.voters(), &proto::VoterSet::Voter::departed);
  }
  if (message.has_start()) starting_masters_.insert(master_id);
  const auto stopped = generations_.find({master_id, message.stop().round()});
  if (stopped != generations_.end() &&
      absl::EndsWith(message.stop().failure(), " was lost")) {
    stopped->second.lost_a_node = true;
  }
  if (message.conclusion().has_verdict()) {
    CheckVerdict(master_id, message.conclusion().verdict());
  }
}

void Checker::CheckVerdict(uint64_t master_id, const Verdict& verdict) {
  const auto judged =
      std::ranges::find_if(generations_, [&](const auto& entry) {
        return entry.first.first == master_id &&
               entry.second.start.generation() == verdict.generation();
      });
  const bool known = judged != generations_.end();
  if (verdict.exit_status() == 0) {
    Require(
        known && judged->second.succeeded == judged->second.start.world_size(),
        "guarantee 5: status 0, although a worker did not succeed");
  }
  if (verdict.has_first_failure()) {
    Require(
        known && (disturbed_ || blame_is_blurred_ ||
                  judged->second.first_fault == verdict.first_failure().rank()),
        "the verdict blames the wrong rank");
  }
  Require(verdict.cause() != Verdict::HUNG || (known && judged->second.hangs),
          "a job that did not hang was stopped for it");
  if (verdict.cause() == Verdict::HUNG && known &&
      verdict.diagnosis().has_culprits()) {
    Require(std::ranges::count(RanksIn(verdict.diagnosis().culprits().ranks()),
                               judged->second.culprit) == 1,
            "the diagnosis names an innocent rank, and not the culprit");
  }
  Require(disturbed_ || !verdict.has_diagnosis(),
          "a diagnosis, although only a worker had failed");
  Require(disturbed_ || verdict.cause() != Verdict::NODE_LOST,
          "a node was lost although nothing had happened to it");
  Require(TotalOf(verdict.account()) == verdict.job_age_us() &&
              std::ranges::none_of(verdict.account().us(),
                                   [](int64_t us) { return us < 0; }),
          "the parts of the job's time do not add up");
  if (!verdict.final()) return;

  const std::string text = verdict.SerializeAsString();
  Require(final_verdicts_.try_emplace(master_id, text).first->second == text,
          "guarantee 5: nodes get different verdicts");
  if (absl::StrContains(verdict.detail(), "no copy")) {
    Require(KeysMayBeLost(),
            "the job ended for want of keys that it could have kept");
    over_ = lost_keys_ = true;
  }
  const bool out_of_restarts = verdict.cause() != Verdict::NOT_FORMED &&
                               verdict.restarts_used() == rules_.max_restarts();
  Require(verdict.exit_status() == 0 || out_of_restarts || excused_ || over_ ||
              QuorumMayBeLost(),
          "the job was ended although it could have gone on");
  over_ = true;
}

void Checker::OnFinalVerdict(const Verdict& verdict) {
  if (verdict.cause() != Verdict::MASTER_LOST &&
      verdict.cause() != Verdict::NOT_FORMED) {
    return;
  }
  Require(!CanReform(rules_, verdict.restarts_used()) || excused_ || over_ ||
              QuorumMayBeLost(),
          "a node gave up although the job could have gone on");
  over_ = true;
}

// Under --failover, a quorum has a copy unless voters have left in good order.
// Otherwise the keys are safe if the master's node alone was lost. A node that
// the master had given up on counts as lost, even if it comes back.
bool Checker::KeysMayBeLost() const {
  if (rules_.failover()) return voters_departed_;
  const std::set<NodeId>& nodes = generations_.at(latest_).nodes;
  const auto gone = std::ranges::count_if(
      nodes, [&](NodeId id) { return gone_.contains(id); });
  return gone > 1 || std::cmp_equal(gone, nodes.size()) ||
         generations_.at(latest_).lost_a_node || masters_.size() > 1 ||
         nodes.size() < generations_.at(latest_).start.nodes();
}

bool Checker::QuorumMayBeLost() const {
  return std::ranges::any_of(voter_sets_, [&](const auto& entry) {
    const auto& voters = entry.second.voters();
    const auto gone = std::ranges::count_if(voters, [&](const auto& voter) {
      return gone_.contains(voter.node_id());
    });
    return 2 * gone >= voters.size();
  });
}

size_t Checker::RunningJobs() const {
  std::set<int64_t> origins;
  for (const auto& [id, generation] : generations_) {
    if (rules_.failover() && !generation.running.empty())
      origins.insert(origins_.at(id.first));
  }
  return origins.size();
}

bool Checker::Runs(uint32_t nodes) const {
  const auto latest = generations_.find(latest_);
  return latest != generations_.end() &&
         latest->second.start.nodes() == nodes && !latest->second.hangs &&
         latest->second.running.size() == nodes &&
         latest->second.alive == latest->second.start.world_size();
}

}  // namespace muster::simulator
