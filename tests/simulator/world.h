// The machines, processes and network of one simulated job.
#ifndef TESTS_SIMULATOR_WORLD_H_
#define TESTS_SIMULATOR_WORLD_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <ostream>
#include <utility>
#include <vector>

#include "launcher/core/endpoint_mark.h"
#include "proto/control.pb.h"
#include "tests/simulator/checker.h"
#include "tests/simulator/fake_calls.h"
#include "tests/simulator/fake_daemon.h"
#include "tests/simulator/fake_node.h"
#include "tests/simulator/library_checker.h"
#include "tests/simulator/network.h"
#include "tests/simulator/schedule.h"
#include "tests/simulator/snapshot_checker.h"

namespace muster::simulator {

inline constexpr uint32_t kEndpointPort = 29400;

struct Setup {
  proto::JobRules rules;
  int machines = 0;       // for nodes
  bool standing = false;  // a standing master runs on one more
  Micros hang_timeout = 0;
  bool uses_library = false;
  bool reports_calls = false;  // as the probe does
  // If set, the workers run a loop of steps.
  std::optional<proto::LoopOptions> loop;
  Micros step_time = 0;
  bool has_racks = false;  // of two machines each
  // Workers do only what a test tells them to, and clocks keep time.
  bool scripted = false;
};

// Numbered against the order of the host names.
inline int RackOf(int machine) { return 100 - machine / 2; }

struct Machine {
  Micros clock_offset = 0;
  double clock_rate = 1;
  uint32_t workers = 1;
  Micros grace = 0;
  bool has_preflight = false;

  bool powered = true;
  std::vector<FakeProcess*> processes;  // all that there have been
  std::optional<EndpointMark> mark;
  Micros mark_saved_at = 0;
};

struct World {
  // `schedule` must outlive the world.
  World(Schedule& schedule, Setup chosen);

  FakeNode& StartNode(int machine);
  void StartDaemon();
  // With all its processes.
  void PowerOff(int machine);
  // Cuts the machines whose bits are set in `side` off from the others.
  void Partition(uint64_t side, bool one_way = false);

  static proto::Address AddressOf(int machine, uint32_t port);
  static int MachineAt(const proto::Address& address);
  int EndpointMachine() const { return setup.standing ? setup.machines : 0; }
  // Whether a dial would be answered, if only by a refusal.
  bool Answers(int from, const proto::Address& address) const;
  FakeProcess* Listening(const proto::Address& address) const;
  // On a stream of its own, if that can be opened.
  void SendOnce(int from, const proto::Address& address,
                const proto::AgentMessage& message);

  void OnMasterSays(const FakeProcess& host, const Stream& stream,
                    const proto::MasterMessage& message);

  Schedule& schedule;
  const Setup setup;
  const Micros lease;
  Network network;
  Checker checker;
  LibraryChecker library_checker;
  SnapshotChecker snapshot_checker{checker};
  std::vector<Machine> machines;
  std::deque<FakeNode> nodes;  // every process that there has been
  std::deque<FakeDaemon> daemons;
  FakeDaemon::Disk disk;
  std::map<GenerationId, Stall> stalls;
  // Between these two machines, only connections with the master work.
  std::optional<std::pair<int, int>> bad_link;
  bool work_is_done = false;
};

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_WORLD_H_
