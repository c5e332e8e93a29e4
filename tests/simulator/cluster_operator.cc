#include "tests/simulator/cluster_operator.h"

#include <algorithm>
#include <map>

#include "launcher/core/master/members.h"

namespace muster::simulator {
namespace {

constexpr Micros kSettlingLeases = 40;

}  // namespace

void Operator::Start(int machine) {
  FakeNode*& node = nodes_[machine];
  if ((node != nullptr && node->alive()) || world_.checker.over()) return;
  for (FakeProcess* former : world_.machines[machine].processes) {
    if (former->alive()) continue;
    world_.schedule.After(Within(0.5), [former] { former->CloseAccepted(); });
  }
  node = &world_.StartNode(machine);
}

void Operator::StartMissing() {
  for (int machine = 0; machine < world_.setup.machines; ++machine) {
    if (nodes_[machine] != nullptr) Start(machine);
  }
}

void Operator::EndFaultAfter(Micros time, std::function<void()> end) {
  world_.schedule.After(time, [this, calms = calms_, end = std::move(end)] {
    if (calms == calms_) end();
  });
}

void Operator::Calm() {
  ++calms_;
  Note("network", "none any more");
  world_.network.SetWeather(0, 0);
  world_.network.Heal();
  for (FakeNode& node : world_.nodes) {
    node.SetFrozen(false);
    node.SuspendWhole(false);
  }
  if (!world_.setup.standing) return;
  world_.daemons.back().SetFrozen(false);
  world_.StartDaemon();
}

bool Operator::Settle() {
  Checker& checker = world_.checker;
  const auto size =
      static_cast<uint32_t>(JobSize(nodes_.size(), world_.setup.rules));
  const auto settled = [&] {
    return checker.Runs(size) &&
           std::ranges::all_of(nodes_, [](const FakeNode* node) {
             return node != nullptr && node->alive() && !node->kept_out();
           });
  };
  // It has settled if one generation outlasts what was still under way.
  bool steady = false;
  const Micros end = world_.schedule.now() + kSettlingLeases * world_.lease;
  while (!steady && !checker.over() && checker.violation().empty() &&
         world_.schedule.now() < end) {
    // A node that is kept out stays for as long as it hosts the master.
    for (FakeNode& node : world_.nodes) {
      if (node.kept_out()) node.Kill();
    }
    StartMissing();
    if (!WaitFor(settled, world_.lease)) continue;
    steady = !WaitFor([&] { return !settled(); }, 4 * world_.lease);
  }
  if (steady && world_.setup.uses_library) AwaitLibrary();
  if (steady && world_.setup.has_racks) CheckRacks();
  checker.Require(checker.over() || checker.RunningJobs() < 2,
                  "two jobs with one id go on after the faults");
  if (steady || checker.over() || checker.QuorumMayBeLost()) return steady;
  // It may rightly be waiting for keys that are lost, and must then say so.
  WaitFor([&] { return checker.over(); }, world_.setup.rules.join_timeout_us());
  checker.Require(checker.lost_keys(),
                  "the job did not settle once the faults had stopped");
  return false;
}

void Operator::CheckRacks() const {
  std::map<uint32_t, int> racks;  // by node rank
  for (FakeNode& node : world_.nodes) {
    if (node.workers().running())
      racks[node.workers().start().node_rank()] = RackOf(node.machine());
  }
  for (const auto& [rank, rack] : racks) {
    if (rank == 0) continue;
    const bool same_group = rank % world_.setup.rules.node_multiple() > 0;
    world_.checker.Require(
        same_group ? rack == racks[rank - 1] : rack >= racks[rank - 1],
        "ranks do not follow the network");
  }
}

void Operator::UseLibrary() const {
  world_.library_checker.AddPass(world_.checker.latest());
  for (FakeNode& node : world_.nodes) node.workers().UseLibrary();
}

void Operator::AwaitLibrary() const {
  // Workers that were suspended when a pass began have yet to make it.
  for (FakeNode& node : world_.nodes) node.workers().UseLibrary();
  const auto idle = [this] {
    return std::ranges::none_of(
        world_.nodes, [](FakeNode& node) { return node.workers().in_call(); });
  };
  world_.checker.Require(WaitFor(idle, kSettlingLeases * world_.lease),
                         "guarantee 4: a call to the library waits for ever");
}

Micros Operator::Within(double leases) const {
  return world_.schedule.Between(
      0, static_cast<Micros>(leases * static_cast<double>(world_.lease)));
}

bool Operator::WaitFor(const std::function<bool()>& done, Micros limit) const {
  return world_.schedule.RunUntil(
      [&] { return !world_.checker.violation().empty() || done(); }, limit);
}

void Operator::Wait(Micros time) const {
  if (time > 0) WaitFor([] { return false; }, time);
}

void Operator::Note(const std::string& who, const char* fault) const {
  world_.schedule.Trace(who,
                        [fault] { return std::string("FAULT: ") + fault; });
}

}  // namespace muster::simulator
