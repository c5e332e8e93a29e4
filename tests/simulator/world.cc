#include "tests/simulator/world.h"

#include <algorithm>
#include <string>
#include <utility>

namespace muster::simulator {

World::World(Schedule& schedule, Setup chosen)
    : schedule(schedule),
      setup(std::move(chosen)),
      lease(setup.rules.lease_us()),
      network(schedule),
      checker(schedule, setup.rules),
      library_checker(checker, setup.rules),
      machines(setup.machines + 1) {
  for (int i = 0; std::cmp_less(i, machines.size()); ++i) {
    Machine& machine = machines[i];
    machine.clock_offset = schedule.Between(0, 1'000'000 * kSecond);
    machine.grace = 30 * kSecond;
    if (setup.scripted) continue;
    machine.clock_rate =
        1 + static_cast<double>(schedule.Between(-20, 20)) / 1000;
    machine.workers = 1 + i % 2;
    machine.grace = lease * (1 + i % 3) / 2;
    machine.has_preflight = i % 2 == 1;
  }
  if (setup.standing) StartDaemon();
}

FakeNode& World::StartNode(int machine) {
  FakeNode& node = nodes.emplace_back(*this, machine);
  schedule.Trace(node.name(), [] { return "is started"; });
  return node;
}

void World::StartDaemon() {
  if (daemons.empty() || !daemons.back().alive())
    daemons.emplace_back(*this, setup.machines);
}

void World::PowerOff(int machine) {
  machines[machine].powered = false;
  for (FakeProcess* process : machines[machine].processes) process->PowerOff();
}

void World::Partition(uint64_t side, bool one_way) {
  const int count = static_cast<int>(machines.size());
  for (int a = 0; a < count; ++a) {
    for (int b = 0; b < count; ++b) {
      if ((side >> a & 1) == 0 || (side >> b & 1) != 0) continue;
      network.Cut(a, b);
      if (!one_way) network.Cut(b, a);
    }
  }
}

proto::Address World::AddressOf(int machine, uint32_t port) {
  proto::Address address;
  address.set_host("10.0.0." + std::to_string(machine));
  address.set_port(port);
  return address;
}

int World::MachineAt(const proto::Address& address) {
  return std::stoi(address.host().substr(address.host().rfind('.') + 1));
}

bool World::Answers(int from, const proto::Address& address) const {
  const int to = MachineAt(address);
  return network.Reaches(from, to) && network.Reaches(to, from) &&
         machines[to].powered;
}

FakeProcess* World::Listening(const proto::Address& address) const {
  const std::vector<FakeProcess*>& processes =
      machines[MachineAt(address)].processes;
  const auto found =
      std::ranges::find_if(processes, [&](const FakeProcess* process) {
        return process->Listens(address.port());
      });
  return found == processes.end() ? nullptr : *found;
}

void World::SendOnce(int from, const proto::Address& address,
                     const proto::AgentMessage& message) {
  FakeProcess* server = Answers(from, address) ? Listening(address) : nullptr;
  if (server != nullptr) server->SendToServer(server->Accept(from), message);
}

void World::OnMasterSays(const FakeProcess& host, const Stream& stream,
                         const proto::MasterMessage& message) {
  checker.OnMasterSays(&host, stream.master_id, message);
  library_checker.OnMasterSays(stream.master_id, stream.hello, message);
}

}  // namespace muster::simulator
