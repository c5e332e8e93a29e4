#include "tests/simulator/simulation.h"

#include <algorithm>

#include "tests/simulator/cluster_operator.h"
#include "tests/simulator/faults.h"
#include "tests/simulator/message_text.h"
#include "tests/simulator/trials.h"

namespace muster::simulator {
namespace {

constexpr Micros kJoinLeases = 60;

Setup ChooseSetup(Schedule& schedule) {
  const Micros lease = schedule.Between(1500, 4000) * kMillisecond;
  Setup setup;
  proto::JobRules& rules = setup.rules;
  // Static, fixed or elastic, or with twice the chance, --failover.
  const int64_t kind = schedule.Between(0, 4);
  rules.set_job_id("job");
  rules.set_static_ranks(kind == 0);
  rules.set_failover(kind >= 3);
  const bool large = rules.failover() && schedule.Percent(2);
  rules.set_max_nodes(large ? schedule.Between(8, 17)
                            : schedule.Between(rules.failover() ? 3 : 2, 5));
  rules.set_min_nodes(kind < 2 ? rules.max_nodes()
                      : large || schedule.Percent(30)
                          ? 1
                          : schedule.Between(1, rules.max_nodes() - 1));
  rules.set_node_multiple(kind >= 2 && schedule.Percent(15) ? 2 : 1);
  rules.set_max_restarts(schedule.Percent(70) ? 100 : schedule.Between(0, 2));
  rules.set_max_restart_delay_us(lease);
  rules.set_join_timeout_us(kJoinLeases * lease);
  rules.set_last_call_us(lease);
  rules.set_lease_us(lease);
  rules.set_last_generation_lease_us(schedule.Percent(50) ? lease : 10 * lease);
  rules.set_heartbeat_interval_us(lease / 3);
  const bool spare = !rules.static_ranks() && schedule.Percent(40);
  setup.machines = static_cast<int>(rules.max_nodes()) + (spare ? 1 : 0);
  setup.standing = (kind == 1 || kind == 2) && schedule.Percent(40);
  setup.hang_timeout = schedule.Percent(20) ? 3 * lease : 0;
  setup.uses_library = schedule.Percent(40);
  return setup;
}

void ChooseLoop(Schedule& schedule, Setup& setup) {
  const Micros lease = setup.rules.lease_us();
  setup.step_time = schedule.Between(lease / 40, lease / 10);
  proto::LoopOptions& loop = setup.loop.emplace();
  loop.set_every(schedule.Percent(25) ? schedule.Between(1, 8) : 0);
  loop.set_checkpoint_interval_us(schedule.Between(lease / 2, 8 * lease));
}

void RunFaults(Operator& admin) {
  World& world = admin.world();
  Schedule& schedule = world.schedule;
  // Then nothing hides who failed first.
  const bool only_workers_fail = schedule.Percent(10);
  for (int machine = 0; machine < world.setup.machines; ++machine) {
    const bool late = !only_workers_fail && schedule.Percent(15);
    schedule.After(admin.Within(late ? 4 : 0.2),
                   [&admin, machine] { admin.Start(machine); });
  }
  for (int64_t faults = schedule.Between(1, 7); faults > 0; --faults) {
    // Faults that come in bursts hit the job while it recovers.
    admin.Wait(admin.Within(schedule.Percent(40) ? 0.02 : 3));
    if (schedule.Percent(35)) admin.StartMissing();
    if (world.setup.uses_library && schedule.Percent(40)) {
      admin.UseLibrary();
      admin.Wait(schedule.Between(0, 20 * kMillisecond));
    }
    FakeNode* node = admin.nodes()[schedule.Bits() % admin.nodes().size()];
    if (!only_workers_fail) {
      InjectFault(admin);
    } else if (node != nullptr) {
      admin.Note(node->name(), "a worker fails");
      node->workers().FailOne();
    }
  }
  admin.Wait(admin.Within(4));
}

// Returns whether every node exited with 0.
bool Finish(Operator& admin, bool steady) {
  World& world = admin.world();
  Checker& checker = world.checker;
  if (steady && world.setup.uses_library) {
    admin.UseLibrary();
    checker.Require(
        admin.WaitFor(
            [&] {
              return world.library_checker.PassSucceeded(checker.latest());
            },
            3 * world.lease),
        "a healthy job's calls to the library did not succeed");
  }
  if (steady && world.schedule.Percent(25)) {
    admin.Note("job", "one node finishes, and then a worker of another fails");
    admin.nodes()[1]->workers().Succeed();
    admin.Wait(200 * kMillisecond);
    admin.nodes()[0]->workers().FailOne();
    admin.Wait(4 * world.lease + 5 * kSecond);
  }
  // The nodes of an older job that has lost its quorum do not join a younger
  // one.
  const bool must_succeed = steady && !checker.over() &&
                            !(checker.jobs() > 1 && checker.QuorumMayBeLost());
  world.work_is_done = true;
  // A loop ends by itself, once the work is done.
  for (FakeNode& node : world.nodes) {
    if (!world.setup.loop) node.workers().Succeed();
  }
  const auto all_gone = [&] {
    return std::ranges::none_of(world.nodes, [](FakeNode& node) {
      return node.alive() || node.workers().any_alive();
    });
  };
  checker.Require(admin.WaitFor(all_gone, 4 * kJoinLeases * world.lease),
                  "guarantee 4: a node waits for ever");
  const bool succeeded =
      std::ranges::all_of(admin.nodes(), [](const FakeNode* node) {
        return node != nullptr && node->exit_status() == 0;
      });
  checker.Require(succeeded || !must_succeed,
                  "guarantee 5: a node did not exit with the job's status");
  return succeeded;
}

}  // namespace

Result Simulate(uint64_t seed, std::ostream* trace) {
  Schedule schedule(seed, trace);
  Setup setup = ChooseSetup(schedule);
  setup.has_racks = seed % 5 == 1 && !setup.rules.static_ranks();
  if (seed % 7 == 6) ChooseLoop(schedule, setup);
  if (seed % 7 == 3) {
    setup.reports_calls = true;
    setup.hang_timeout = seed % 2 * 4 * setup.rules.lease_us();
  }
  World world(schedule, setup);
  schedule.Trace("job", [&] {
    return TextOf(world.setup.rules) +
           (world.setup.standing ? " standing" : "");
  });
  Operator admin(world);
  RunFaults(admin);
  admin.Calm();
  bool steady = admin.Settle();
  for (FakeNode& node : world.nodes)
    node.workers().SetNextPreflightFails(false);
  if (steady && (world.setup.machines > 7 || schedule.Percent(40))) {
    RunTrial(admin);
    admin.Calm();
    steady = admin.Settle();
  }
  const bool succeeded = Finish(admin, steady);
  const Checker& checker = world.checker;
  return {.violation = checker.violation(),
          .succeeded = succeeded,
          .had_second_job = checker.jobs() > 1,
          .events = schedule.events(),
          .generations = checker.generations(),
          .masters = checker.masters()};
}

}  // namespace muster::simulator
