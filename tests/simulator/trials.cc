#include "tests/simulator/trials.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "proto/steering.pb.h"

namespace muster::simulator {
namespace {

// Whether the same workers are running after some leases.
bool GoesOn(Operator& admin, GenerationId generation, size_t nodes) {
  admin.Wait(3 * admin.world().lease);
  const Checker& checker = admin.world().checker;
  return checker.latest() == generation && checker.Runs(nodes);
}

// A node with workers that does not host the job's master. Null if there is
// none.
FakeNode* PlainMember(Operator& admin) {
  const auto found = std::ranges::find_if(admin.nodes(), [](FakeNode* node) {
    return node->workers().running() && !node->hosts_its_master();
  });
  return found == admin.nodes().end() ? nullptr : *found;
}

bool AnyoneSaid(const World& world, const std::string& text, Micros since) {
  return std::ranges::any_of(world.nodes, [&](const FakeNode& node) {
    return std::ranges::any_of(node.console(), [&](const FakeNode::Line& line) {
      return line.at >= since && absl::StrContains(line.text, text);
    });
  });
}

// Slurm stops the agents a little before the rest, and resumes nodes one by
// one.
void SuspendWholeJob(Operator& admin) {
  World& world = admin.world();
  admin.Note("job", "is suspended as a whole");
  const GenerationId generation = world.checker.latest();
  const size_t nodes = world.checker.RunningNodes(generation).size();
  admin.Wait(admin.Within(0.4));
  for (FakeNode* node : admin.nodes()) node->SetSuspended(true);
  admin.Wait(admin.Within(0.13));
  for (FakeNode* node : admin.nodes()) node->SuspendWhole(true);
  admin.Wait(admin.Within(world.schedule.Percent(50) ? 1.5 : 100));
  for (FakeNode* node : admin.nodes()) {
    world.schedule.After(admin.Within(0.05),
                         [node] { node->SuspendWhole(false); });
  }
  world.checker.Require(GoesOn(admin, generation, nodes),
                        "a job that was suspended as a whole did not go on");
}

void KillAgent(Operator& admin) {
  World& world = admin.world();
  FakeNode* node = PlainMember(admin);
  if (node == nullptr ||
      world.checker.RunningNodes(world.checker.latest()).size() < 2)
    return;
  admin.Note(node->name(), "its agent is killed");
  const Micros since = world.schedule.now();
  node->Kill();
  admin.WaitFor([node] { return !node->workers().any_alive(); },
                2 * world.lease);
  admin.Wait(100 * kMillisecond);
  world.checker.Require(
      AnyoneSaid(world, "lost " + node->name(), since) ||
          world.checker.over() ||
          (world.setup.rules.failover() && world.checker.QuorumMayBeLost()),
      "a killed agent's node is waited for after its workers have gone");
}

void LoseNodeSilently(Operator& admin) {
  World& world = admin.world();
  FakeNode* node = PlainMember(admin);
  const proto::JobRules& rules = world.setup.rules;
  if (node == nullptr ||
      !CanReform(rules, node->workers().start().restarts_used()))
    return;
  admin.Note(node->name(), "is suspended, while the others ignore signals");
  const Micros since = world.schedule.now();
  std::vector<FakeNode*> survivors;
  for (FakeNode* other : admin.nodes()) {
    other->workers().IgnoreSignals();
    if (other != node && other->workers().running()) survivors.push_back(other);
  }
  node->SuspendWhole(true);
  const auto any_signalled = [&] {
    return std::ranges::any_of(survivors, [](FakeNode* other) {
      return other->workers().at(0).stopped;
    });
  };
  if (admin.WaitFor(any_signalled, 3 * world.lease)) {
    world.checker.Require(
        AnyoneSaid(world, "lost " + node->name(), since),
        "workers are stopped for a loss of which nobody is told");
  }
}

void RestartDaemon(Operator& admin) {
  World& world = admin.world();
  admin.Note("daemon", "is restarted within the lease");
  const GenerationId generation = world.checker.latest();
  const size_t nodes = world.checker.RunningNodes(generation).size();
  if (world.setup.uses_library) admin.UseLibrary();
  admin.Wait(world.schedule.Between(0, 200 * kMillisecond));
  world.daemons.back().Kill();
  admin.Wait(admin.Within(0.95));
  world.StartDaemon();
  world.checker.Require(
      GoesOn(admin, generation, nodes),
      "guarantee 8: a standing master's restart ended a worker");
  world.checker.Require(
      !world.setup.uses_library ||
          world.library_checker.PassSucceeded(generation),
      "a standing master's restart failed a call to the library");
}

void ReplaceEndpointEarly(Operator& admin) {
  World& world = admin.world();
  FakeNode& old = *admin.nodes()[0];
  admin.Note(old.name(), "its replacement starts while it holds the port");
  admin.StartReplacement(0);
  admin.Wait(100 * kMillisecond + admin.Within(1));
  old.Kill();
  if (!admin.Settle()) return;
  world.checker.Require(world.Listening(old.settings().endpoint) != nullptr,
                        "nobody has taken the endpoint");
}

void MaybeLoseMark(Operator& admin) {
  World& world = admin.world();
  if (!world.schedule.Percent(50)) return;
  admin.Note("n0", "loses its disk");
  world.machines[0].mark.reset();
  world.checker.OnMarkLost();
}

// The endpoint's node may be the master or, after a move, only know it.
void CutOffEndpointWithNewcomers(Operator& admin) {
  World& world = admin.world();
  if (world.schedule.Percent(70)) {
    admin.Note("n0", "is killed, so that the master moves");
    admin.nodes()[0]->Kill();
    MaybeLoseMark(admin);
    admin.Wait(5 * world.lease);
    if (!admin.Settle()) return;
  }
  admin.Note("n0", "is cut off with a newcomer");
  world.Partition(0b11);
  admin.nodes()[1]->Kill();
  admin.Start(1);
  admin.Wait(admin.Within(12));
}

void RestartMasterBehindPartition(Operator& admin) {
  World& world = admin.world();
  admin.Note("n0", "is cut off, and its command is run again");
  world.Partition(world.schedule.Percent(50) ? 0b1 : 0b11);
  admin.Wait(admin.Within(2));
  FakeNode& old = *admin.nodes()[0];
  if (world.setup.rules.failover() && world.schedule.Percent(30)) {
    admin.Note("n0", "freezes, and holds the port for a while");
    old.SetFrozen(true);
    admin.StartReplacement(0);
    admin.Wait(admin.Within(1));
  }
  old.Kill();
  MaybeLoseMark(admin);
  admin.Start(0);
  admin.Wait(admin.Within(10));
}

// The old workers are still in their grace period when the new nodes are there.
void RerunWholeJob(Operator& admin) {
  admin.Note("job", "all its agents are killed, and started again");
  for (FakeNode* node : admin.nodes()) node->Kill();
  admin.StartMissing();
}

void RestartLoopOnRequest(Operator& admin) {
  World& world = admin.world();
  SnapshotChecker& loops = world.snapshot_checker;
  const GenerationId before = world.checker.latest();
  admin.Note("job", "is asked to restart");
  proto::SteeringRequest request;
  request.mutable_restart();
  admin.nodes()[0]->Request(request);
  const auto resumed = [&] {
    const GenerationId latest = world.checker.latest();
    return latest != before ? loops.ResumedAt(latest) : std::nullopt;
  };
  if (!admin.WaitFor([&] { return resumed().has_value(); }, 4 * world.lease))
    return;
  world.checker.Require(
      resumed() >= loops.StepsBegun(before) || loops.MayRepeat(before),
      "a restart on request repeats a step");
}

}  // namespace

void RunTrial(Operator& admin) {
  const Setup& setup = admin.world().setup;
  std::vector trials = {SuspendWholeJob, KillAgent, LoseNodeSilently,
                        RerunWholeJob};
  trials.push_back(setup.standing ? RestartDaemon
                                  : RestartMasterBehindPartition);
  if (!setup.standing && !setup.rules.static_ranks())
    trials.push_back(ReplaceEndpointEarly);
  if (setup.rules.failover()) trials.push_back(CutOffEndpointWithNewcomers);
  // Only a long list of voters keeps a node from its own endpoint long enough.
  if (setup.machines > 7)
    trials.resize(2 * trials.size(), CutOffEndpointWithNewcomers);
  if (setup.loop) trials.resize(2 * trials.size(), RestartLoopOnRequest);
  admin.world().checker.OnDisturbance();
  trials[admin.world().schedule.Bits() % trials.size()](admin);
}

}  // namespace muster::simulator
