#ifndef TESTS_SIMULATOR_FAKE_LOOP_H_
#define TESTS_SIMULATOR_FAKE_LOOP_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/snapshot/step_cursor.h"
#include "launcher/core/snapshot/actions.h"
#include "launcher/core/snapshot/loop_relay.h"
#include "tests/simulator/schedule.h"

namespace muster::simulator {

class FakeNode;
class FakeWorkers;
struct World;

// The loop of a node's workers, with the real StepCursor, and the memory in
// which their agent holds the snapshots.
class FakeLoop : public SnapshotActions {
 public:
  FakeLoop(World& world, FakeNode& node, FakeWorkers& workers)
      : world_(world), node_(node), workers_(workers) {}

  void Start(uint32_t workers);
  // Whether the worker would hold SIGTERM back.
  bool Holds(uint32_t local_rank) const {
    return local_rank < ranks_.size() && ranks_[local_rank].holds_signal;
  }

  void OpenFolder(
      const proto::LoopOptions& options, bool lists_checkpoints,
      Done<absl::StatusOr<proto::LoopReport::Opening>> done) override;
  uint32_t Serve() override;
  void Seal(uint32_t local_rank,
            Done<absl::StatusOr<proto::RankState>> done) override;
  void Fetch(const proto::LoopOptions& options,
             std::vector<proto::LoopDirection::Transfer> transfers,
             Done<absl::Status> done) override;
  void Retain(const std::set<std::string>& digests) override;
  void Write(const proto::LoopOptions& options, const proto::Snapshot& snapshot,
             Done<absl::StatusOr<bool>> done) override;
  void Verify(const proto::LoopOptions& options, uint64_t step,
              std::function<bool(uint32_t rank)> included,
              Done<absl::Status> done) override;
  void Tell(uint32_t local_rank, const proto::LoopReply& reply) override;

 private:
  struct Rank {
    std::optional<StepCursor> cursor;
    std::string status_sent;
    bool holds_signal = false;
    bool in_step = false;
    bool ended = false;
  };

  // On one of the agent's threads, for up to a fiftieth of a lease.
  void InAgent(std::function<void()> work, Micros extra = 0);
  void ToRelay(std::function<void(LoopRelay&)> event);
  bool Has(const proto::RankState& state) const;
  void Keep(const proto::RankState& state);
  void OnReply(uint32_t local_rank, const proto::LoopReply& reply);
  void Advance(uint32_t local_rank);
  void EndStep(uint32_t local_rank, uint64_t step);
  void SendStatus(uint32_t local_rank);

  World& world_;
  FakeNode& node_;
  FakeWorkers& workers_;
  std::vector<Rank> ranks_;
  std::set<std::string> memory_;
  proto::RankState committed_;
};

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_FAKE_LOOP_H_
