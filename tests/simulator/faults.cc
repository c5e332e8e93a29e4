#include "tests/simulator/faults.h"

#include <csignal>

#include "proto/steering.pb.h"

namespace muster::simulator {
namespace {

// The user's commands come at the worst moments too.
void Steer(Operator& admin, FakeNode& node) {
  World& world = admin.world();
  proto::SteeringRequest request;
  const int64_t kind = world.schedule.Between(0, 9);
  if (kind < 5) {
    admin.Note(node.name(), "asks for a restart");
    request.mutable_restart();
  } else if (kind < 9) {
    admin.Note(node.name(), "asks to be drained");
    request.mutable_drain()->add_nodes(node.id());
    request.mutable_drain()->set_force(world.schedule.Percent(50));
  } else {
    admin.Note(node.name(), "asks for a stop");
    world.checker.OnExcuse();
    request.mutable_stop()->set_kill(world.schedule.Percent(50));
  }
  node.Request(request);
}

void DisturbNetwork(Operator& admin, FakeNode& node) {
  World& world = admin.world();
  const int64_t kind = world.schedule.Between(0, 9);
  if (kind < 2) {
    admin.Note("network", "delays and repeats");
    return world.network.SetWeather(admin.Within(1.2), 10);
  }
  if (kind < 4) {
    admin.Note(node.name(), "its stream is reset");
    return node.ResetStream();
  }
  const bool one_way = kind == 4;
  admin.Note(node.name(),
             one_way ? "is not heard" : "is cut off, maybe with others");
  world.Partition(
      (kind < 8 ? 0 : world.schedule.Bits()) | uint64_t{1} << node.machine(),
      one_way);
  admin.EndFaultAfter(admin.Within(7), [&world] { world.network.Heal(); });
}

void Suspend(Operator& admin, FakeNode& node) {
  World& world = admin.world();
  const bool all = world.schedule.Percent(50);
  admin.Note(node.name(),
             all ? "is suspended with all others" : "is suspended");
  const Micros time = admin.Within(4);
  for (FakeNode& other : world.nodes) {
    if (!all && &other != &node) continue;
    other.SuspendWhole(true);
    admin.EndFaultAfter(time + admin.Within(0.5),
                        [&other] { other.SuspendWhole(false); });
  }
}

void DisturbNode(Operator& admin, FakeNode& node) {
  World& world = admin.world();
  const int64_t kind = world.schedule.Between(0, 22);
  if (kind < 4) {
    admin.Note(node.name(), "freezes");
    node.SetFrozen(true);
    admin.EndFaultAfter(admin.Within(6), [&node] { node.SetFrozen(false); });
  } else if (kind < 7) {
    Suspend(admin, node);
  } else if (kind < 12) {
    admin.Note(node.name(), "is killed");
    node.Kill();
  } else if (kind < 15) {
    admin.Note(node.name(), "loses power");
    world.PowerOff(node.machine());
    if (node.machine() != 0 || !world.schedule.Percent(30)) return;
    admin.Note(node.name(), "loses its disk");
    world.machines[0].mark.reset();
    world.checker.OnMarkLost();
  } else if (kind < 17) {
    admin.Note(node.name(), "a worker hangs");
    if (world.setup.hang_timeout > 0) node.workers().HangOne();
  } else if (kind < 18) {
    admin.Note(node.name(), "will fail its preflight");
    world.checker.OnExcuse();
    node.workers().SetNextPreflightFails(true);
  } else {
    const int signal = world.schedule.Percent(15) ? SIGINT : SIGTERM;
    admin.Note(node.name(), signal == SIGINT ? "gets SIGINT" : "gets SIGTERM");
    node.SendSignal(signal);
  }
}

void HoldRanksUp(Operator& admin, FakeNode& node) {
  World& world = admin.world();
  const GenerationId generation = node.workers().generation();
  if (!node.workers().running() || world.stalls.contains(generation)) return;
  if (world.setup.hang_timeout > 0 && world.schedule.Percent(50)) {
    admin.Note(node.name(), "a worker holds the others up, and hangs");
    return node.workers().HangOne();
  }
  admin.Note(node.name(), "a worker holds the others up, and evaluates");
  node.workers().HoldUp(Stall::Kind::kAbsent);
  admin.EndFaultAfter(admin.Within(10), [&world, generation] {
    if (!world.checker.Hangs(generation)) world.stalls.erase(generation);
  });
}

void DisturbDaemon(Operator& admin) {
  World& world = admin.world();
  FakeDaemon& daemon = world.daemons.back();
  if (world.schedule.Percent(20)) {
    admin.Note(daemon.name(), "the standing master freezes");
    daemon.SetFrozen(true);
    return admin.EndFaultAfter(admin.Within(3),
                               [&daemon] { daemon.SetFrozen(false); });
  }
  admin.Note(daemon.name(), "the standing master is killed");
  daemon.Kill();
  admin.EndFaultAfter(admin.Within(world.schedule.Percent(70) ? 0.3 : 3),
                      [&world] { world.StartDaemon(); });
}

}  // namespace

void InjectFault(Operator& admin) {
  World& world = admin.world();
  Schedule& schedule = world.schedule;
  FakeNode* node = admin.nodes()[schedule.Percent(25)
                                     ? 0
                                     : schedule.Bits() % admin.nodes().size()];
  if (node == nullptr || !node->alive()) return;
  const int64_t kind = schedule.Between(0, 99);
  if (kind < 15) {
    admin.Note(node->name(), "a worker fails");
    return node->workers().FailOne();
  }
  world.checker.OnDisturbance();
  if (world.setup.loop && schedule.Percent(10)) {
    admin.Note("folder", "its newest checkpoint is damaged");
    world.snapshot_checker.DamageNewest();
  }
  if (world.setup.reports_calls && schedule.Percent(40))
    return HoldRanksUp(admin, *node);
  if (world.setup.standing && schedule.Percent(30)) return DisturbDaemon(admin);
  if (kind >= 90) return Steer(admin, *node);
  kind < 50 ? DisturbNetwork(admin, *node) : DisturbNode(admin, *node);
}

}  // namespace muster::simulator
