#include "tests/simulator/simulation.h"

#include <algorithm>
#include <csignal>
#include <vector>

#include "launcher/core/master/placement.h"
#include "proto/steering.pb.h"
#include "tests/simulator/fake_node.h"

namespace muster::simulator {
namespace {

constexpr Micros kJoinLeases = 60;
constexpr Micros kSettlingLeases = 40;

proto::JobRules ChooseRules(Schedule& schedule, Micros lease) {
  proto::JobRules rules;
  const int64_t kind = schedule.Between(0, 4);
  rules.set_static_ranks(kind == 0);
  rules.set_failover(kind >= 3);
  rules.set_max_nodes(schedule.Between(rules.failover() ? 3 : 2, 5));
  rules.set_min_nodes(kind < 2 ? rules.max_nodes()
                               : schedule.Between(1, rules.max_nodes() - 1));
  rules.set_node_multiple(kind >= 2 && schedule.Percent(15) ? 2 : 1);
  rules.set_max_restarts(schedule.Percent(70) ? 100 : schedule.Between(0, 2));
  rules.set_max_restart_delay_us(lease);
  rules.set_join_timeout_us(kJoinLeases * lease);
  rules.set_last_call_us(lease);
  rules.set_lease_us(lease);
  rules.set_last_generation_lease_us(schedule.Percent(50) ? lease : 10 * lease);
  rules.set_heartbeat_interval_us(lease / 3);
  return rules;
}

// Plays the faults, and an operator who starts nodes again.
class Simulation {
 public:
  Simulation(uint64_t seed, std::ostream* trace)
      : world_(seed, trace), schedule_(world_.schedule) {
    const bool spare = !world_.rules.static_ranks() && schedule_.Percent(40);
    machines_.resize(world_.rules.max_nodes() + (spare ? 1 : 0));
    only_workers_fail_ = schedule_.Percent(10);
    schedule_.Trace("job", [&] { return world_.rules.GetTypeName(); });
  }

  Result Run() {
    for (size_t machine = 0; machine < machines_.size(); ++machine) {
      const bool late = !only_workers_fail_ && schedule_.Percent(15);
      schedule_.After(Within(late ? 4 : 0.2), [=, this] { Start(machine); });
    }
    for (int64_t faults = schedule_.Between(1, 7); faults > 0; --faults) {
      // Faults that come in bursts hit the job while it recovers.
      Wait(Within(schedule_.Percent(40) ? 0.02 : 3));
      if (schedule_.Percent(35)) StartMissing();
      Wait(calm_until_ - schedule_.now());
      InjectFault();
    }
    Wait(Within(4));
    Calm();
    const Result::Ending ending = Settle();
    const Checker& checker = world_.checker;
    return {checker.violation(),
            checker.superseded() ? Result::kSuperseded : ending,
            schedule_.events(), checker.generations(), checker.masters()};
  }

 private:
  Micros Within(double leases) {
    return schedule_.Between(
        0, static_cast<Micros>(leases * static_cast<double>(world_.lease)));
  }

  bool Stopped() const {
    return !world_.checker.violation().empty() || world_.checker.superseded();
  }

  bool WaitFor(const std::function<bool()>& done, Micros limit) {
    return schedule_.RunUntil([&] { return Stopped() || done(); }, limit);
  }
  void Wait(Micros time) {
    if (time > 0) WaitFor([] { return false; }, time);
  }

  void Note(const std::string& who, const char* what) {
    schedule_.Trace(who, [what] { return std::string("FAULT: ") + what; });
  }

  void Start(size_t machine) {
    FakeNode*& node = machines_[machine];
    if ((node != nullptr && node->alive()) || world_.checker.over()) return;
    if (machine == 0 && node != nullptr) {
      // A new master that reaches none of the job cannot know of it.
      Calm();
      calm_until_ = schedule_.now() + 3 * world_.lease;
    }
    if (node != nullptr) {
      schedule_.After(Within(0.5), [former = node] { former->Reboot(); });
    }
    node = &world_.nodes.emplace_back(world_, static_cast<int>(machine));
    schedule_.Trace(node->name(), [] { return "is started"; });
  }

  void StartMissing() {
    for (size_t machine = 0; machine < machines_.size(); ++machine) {
      if (machines_[machine] != nullptr) Start(machine);
    }
  }

  void Calm() {
    Note("network", "none any more");
    world_.network.SetWeather(0, 0);
    world_.network.Heal();
    for (FakeNode& node : world_.nodes) {
      if (node.frozen()) node.Thaw();
    }
  }

  void InjectFault() {
    const auto last = static_cast<int64_t>(machines_.size()) - 1;
    FakeNode* node =
        machines_[schedule_.Percent(25) ? 0 : schedule_.Between(0, last)];
    if (node == nullptr || !node->alive() || Stopped()) return;
    const int64_t kind = only_workers_fail_ ? 0 : schedule_.Between(0, 99);
    if (kind < 15) {
      Note(node->name(), "a worker fails");
      return node->workers().FailOne();
    }
    world_.checker.OnDisturbance();
    if (kind >= 90) return Steer(*node);
    kind < 52 ? DisturbNetwork(*node) : DisturbNode(*node);
  }

  // The user's commands come at the worst moments too.
  void Steer(FakeNode& node) {
    proto::SteeringRequest request;
    const int64_t kind = schedule_.Between(0, 9);
    if (kind < 5) {
      Note(node.name(), "asks for a restart");
      request.mutable_restart();
    } else if (kind < 9) {
      Note(node.name(), "asks to be drained");
      request.mutable_drain()->add_nodes(node.id());
      request.mutable_drain()->set_force(schedule_.Percent(50));
    } else {
      Note(node.name(), "asks for a stop");
      world_.checker.OnExcuse();
      request.mutable_stop()->set_kill(schedule_.Percent(50));
    }
    proto::AgentMessage message;
    message.mutable_request()->set_body(request.SerializeAsString());
    node.Deliver(
        [message](Agent& agent, absl::Time) { agent.SendRouted(message); });
  }

  void DisturbNetwork(FakeNode& node) {
    Network& network = world_.network;
    const int64_t kind = schedule_.Between(0, 9);
    if (kind < 2) {
      Note("network", "delays and repeats");
      return network.SetWeather(Within(1.2), 10);
    }
    if (kind < 4) {
      Note(node.name(), "its stream is reset");
      return node.ResetStream();
    }
    const bool one_way = kind == 4;
    const uint64_t side =
        (kind < 8 ? 0 : schedule_.Bits()) | uint64_t{1} << node.machine();
    Note(node.name(),
         one_way ? "is not heard" : "is cut off, maybe with others");
    const int count = static_cast<int>(machines_.size());
    for (int a = 0; a < count; ++a) {
      for (int b = 0; b < count; ++b) {
        if ((side >> a & 1) == 0 || (side >> b & 1) != 0) continue;
        network.Cut(a, b);
        if (!one_way) network.Cut(b, a);
      }
    }
    schedule_.After(Within(7), [&network] { network.Heal(); });
  }

  void DisturbNode(FakeNode& node) {
    const int64_t kind = schedule_.Between(0, 19);
    if (kind < 5) {
      Note(node.name(), "freezes");
      node.Freeze();
      schedule_.After(Within(6), [&node] { node.Thaw(); });
    } else if (kind < 10) {
      Note(node.name(), "is killed");
      node.Kill();
    } else if (kind < 13) {
      Note(node.name(), "loses power");
      node.PowerOff();
    } else if (kind < 14) {
      Note(node.name(), "a worker hangs");
      node.workers().Hang();
    } else if (kind < 15) {
      Note(node.name(), "will fail its preflight");
      world_.checker.OnExcuse();
      node.workers().SetNextPreflightFails(true);
    } else {
      const int signal = schedule_.Percent(15) ? SIGINT : SIGTERM;
      Note(node.name(), signal == SIGINT ? "gets SIGINT" : "gets SIGTERM");
      world_.checker.OnExcuse();
      node.workers().OnSignalled();
      node.Deliver([signal](Agent& agent, absl::Time now) {
        agent.OnStopSignal(signal, now);
      });
    }
  }

  Result::Ending Settle() {
    Checker& checker = world_.checker;
    const auto size =
        static_cast<uint32_t>(JobSize(machines_.size(), world_.rules));
    const auto settled = [&] {
      return checker.Runs(size) &&
             std::ranges::all_of(machines_, [](const FakeNode* node) {
               return node != nullptr && node->alive() && !node->kept_out();
             });
    };
    // It has settled if one generation outlasts what was still under way.
    bool steady = false;
    const Micros end = schedule_.now() + kSettlingLeases * world_.lease;
    while (!steady && !checker.over() && !Stopped() && schedule_.now() < end) {
      // A node that is kept out stays for as long as it hosts the master.
      for (FakeNode& node : world_.nodes) {
        if (node.kept_out()) node.Kill();
      }
      StartMissing();
      if (!WaitFor(settled, world_.lease)) continue;
      steady = !WaitFor([&] { return !settled(); }, 4 * world_.lease);
    }
    checker.Require(steady || checker.over() || checker.QuorumMayBeLost(),
                    "the job did not settle once the faults had stopped");

    for (FakeNode& node : world_.nodes)
      node.workers().SetNextPreflightFails(false);
    if (steady && schedule_.Percent(25)) {
      Note("job", "one node finishes, and then a worker of another fails");
      machines_[1]->workers().Succeed();
      Wait(200 * kMillisecond);
      machines_[0]->workers().FailOne();
      Wait(4 * world_.lease + 5 * kSecond);
    }
    const bool must_succeed = steady && !checker.over();
    world_.work_is_done = true;
    for (FakeNode& node : world_.nodes) node.workers().Succeed();
    checker.Require(
        WaitFor(
            [&] {
              return std::ranges::none_of(world_.nodes, [](FakeNode& node) {
                return node.alive() || node.workers().any_alive();
              });
            },
            4 * kJoinLeases * world_.lease),
        "guarantee 4: a node waits for ever");
    const bool succeeded =
        std::ranges::all_of(machines_, [](const FakeNode* n) {
          return n != nullptr && n->exit_status() == 0;
        });
    checker.Require(succeeded || !must_succeed,
                    "guarantee 5: a node did not exit with the job's status");
    return succeeded ? Result::kSucceeded : Result::kEnded;
  }

  World world_;
  Schedule& schedule_;
  std::vector<FakeNode*> machines_;  // the latest process on each
  bool only_workers_fail_ = false;
  Micros calm_until_ = 0;
};

}  // namespace

World::World(uint64_t seed, std::ostream* trace)
    : schedule(seed, trace),
      lease(schedule.Between(1500, 4000) * kMillisecond),
      rules(ChooseRules(schedule, lease)),
      network(schedule),
      checker(schedule, rules) {}

Result Simulate(uint64_t seed, std::ostream* trace) {
  return Simulation(seed, trace).Run();
}

}  // namespace muster::simulator
