#ifndef TESTS_SIMULATOR_CLUSTER_OPERATOR_H_
#define TESTS_SIMULATOR_CLUSTER_OPERATOR_H_

#include <functional>
#include <string>
#include <vector>

#include "tests/simulator/world.h"

namespace muster::simulator {

// Starts a node on each machine, starts it again when it is gone, and waits.
class Operator {
 public:
  explicit Operator(World& world)
      : world_(world), nodes_(world.setup.machines) {}

  // Starts a node, unless one is running on the machine or the job is over.
  void Start(int machine);
  // Starts a node beside the one running there, which is no longer tracked.
  void StartReplacement(int machine) {
    nodes_[machine] = &world_.StartNode(machine);
  }
  // Starts a node on each machine whose node has gone.
  void StartMissing();
  // Calls `end` then, unless Calm comes first.
  void EndFaultAfter(Micros time, std::function<void()> end);
  // Ends every fault that lasts.
  void Calm();
  // Returns whether one generation of the full size has come to run for good.
  bool Settle();

  // Has the latest generation's workers call the library some more.
  void UseLibrary() const;

  // A random time of up to so many leases.
  Micros Within(double leases) const;
  // Both end early if a guarantee is broken.
  bool WaitFor(const std::function<bool()>& done, Micros limit) const;
  void Wait(Micros time) const;
  void Note(const std::string& who, const char* fault) const;

  // The latest on each machine; null before the first.
  const std::vector<FakeNode*>& nodes() const { return nodes_; }
  World& world() const { return world_; }

 private:
  // Until no call is under way, since one that is late can fail its successors.
  void AwaitLibrary() const;
  void CheckRacks() const;

  World& world_;
  std::vector<FakeNode*> nodes_;
  int calms_ = 0;
};

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_CLUSTER_OPERATOR_H_
