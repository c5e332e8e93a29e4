#ifndef LAUNCHER_RUNTIME_NODE_UNSPAWNED_WORKERS_H_
#define LAUNCHER_RUNTIME_NODE_UNSPAWNED_WORKERS_H_

#include <cstdint>
#include <map>

#include "launcher/runtime/node/workers.h"

namespace muster {

// Workers that the agent did not start. They have no restarts, preflight or
// processes of ours, so the actions for those do nothing.
class UnspawnedWorkers : public Workers {
 public:
  void RunPreflight() override {}
  void SetLease(const WorkerLease& /*lease*/) override {}
  void SignalWorkers(int /*signal*/) override {}
  void CollectStacks() override {}
  void SignalWorker(uint32_t /*local_rank*/, int /*signal*/) override {}
  void TakeStacks(const std::map<uint32_t, pid_t>& /*pids_by_rank*/,
                  OnStacks /*done*/) override {}
  bool AreOurChildren() const override { return false; }
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_UNSPAWNED_WORKERS_H_
