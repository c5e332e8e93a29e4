#ifndef TESTS_SIMULATOR_FAKE_NODE_H_
#define TESTS_SIMULATOR_FAKE_NODE_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launcher/core/agent/agent.h"
#include "launcher/core/master/master.h"
#include "tests/simulator/checker.h"
#include "tests/simulator/fake_workers.h"
#include "tests/simulator/network.h"
#include "tests/simulator/schedule.h"

namespace muster::simulator {

// One `muster run`: the real agent, and the real master if it hosts one, in a
// simulated shell with a clock of its own. Machine 0 has the job's endpoint.
class FakeNode : private LinkActions,
                 private NodeActions,
                 private Master::Actions {
 public:
  FakeNode(World& world, int machine);

  // Runs an event in the process: later if it is frozen, never if it is gone.
  void Deliver(std::function<void(Agent&, absl::Time)> event);

  void Freeze() { frozen_ = true; }
  void Thaw();
  // The kernel closes its streams, and the keeper ends its workers.
  void Kill();
  // Nobody is told anything.
  void PowerOff();
  // The machine is back, and resets the streams that others still hold open.
  void Reboot();
  void ResetStream();

  int machine() const { return machine_; }
  const std::string& name() const { return settings_.hello.host(); }
  NodeId id() const { return settings_.hello.node_id(); }
  bool alive() const { return alive_; }
  bool frozen() const { return alive_ && frozen_; }
  bool kept_out() const { return alive_ && unfit_; }
  std::optional<int> exit_status() const { return exit_status_; }
  FakeWorkers& workers() { return workers_; }

  absl::Time Now() const;
  Micros Until(absl::Time time) const;
  uint64_t master_id() const { return master_id_; }
  // Whether this node opened the generation's store, and has not used it yet.
  bool TakeEmptyStore(const proto::Start& start);

 private:
  struct Stream {
    FakeNode* client = nullptr;
    FakeNode* server = nullptr;
    LinkId link = 0;
    Pipe& up;
    Pipe& down;
    bool server_closed = false;
    uint64_t master_id = 0;
  };

  // LinkActions
  void Dial(const proto::Address& address, absl::Duration timeout) override;
  void Send(const proto::AgentMessage& message) override;
  void HangUp() override;
  void Follow(const std::optional<Leader>& leader) override;
  // NodeActions
  absl::StatusOr<StoreOffer> ResetStore(const proto::Prepare& prepare) override;
  void Say(const std::string& line) override;
  void Report(const proto::Verdict& verdict) override;
  void Exit(int status, const std::string& reason) override;
  // Master::Actions
  void Send(LinkId link, const proto::MasterMessage& message) override;
  void Close(LinkId link) override;
  void InviteEndpoint(const proto::Invite& invite) override;
  void Invited(const proto::Address& master) override;

  FakeNode* Listening(const proto::Address& address) const;
  Stream& Connect(FakeNode& server);
  void SendOn(Stream& stream, const proto::AgentMessage& message);
  static void TellServerOfClose(Stream& stream);
  static void TellClientOfClose(Stream& stream);
  void Tick();
  void TickAt(absl::Time time);

  World& world_;
  const int machine_;
  const Micros clock_offset_;
  const double clock_rate_;
  const uint32_t port_;
  const AgentSettings settings_;
  FakeWorkers workers_;
  Agent agent_;
  std::optional<Master> master_;

  bool alive_ = true;
  bool frozen_ = false;
  bool powered_ = true;
  bool unfit_ = false;
  std::vector<std::function<void(Agent&, absl::Time)>> backlog_;
  absl::Time wake_at_ = absl::InfiniteFuture();
  std::optional<int> exit_status_;

  Stream* stream_ = nullptr;
  std::deque<Stream> accepted_;  // by link, from 1
  uint64_t master_id_ = 0;
  uint32_t empty_store_ = 0;
};

struct World {
  World(uint64_t seed, std::ostream* trace);

  Schedule schedule;
  const Micros lease;
  const proto::JobRules rules;
  Network network;
  Checker checker;
  std::deque<FakeNode> nodes;  // every process that there has been
  bool work_is_done = false;
};

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_FAKE_NODE_H_
