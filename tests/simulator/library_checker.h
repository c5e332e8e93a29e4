#ifndef TESTS_SIMULATOR_LIBRARY_CHECKER_H_
#define TESTS_SIMULATOR_LIBRARY_CHECKER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "proto/control.pb.h"
#include "proto/worker.pb.h"
#include "tests/simulator/checker.h"

namespace muster::simulator {

// Gives workers their calls to the store and to meetings, and checks the
// answers. In one pass a worker adds to a counter that lasts for the job, adds
// to one of the generation while it holds a lock, and meets the others.
class LibraryChecker {
 public:
  LibraryChecker(Checker& checker, const proto::JobRules& rules)
      : checker_(checker), rules_(rules) {}

  void OnWorkersStart(GenerationId id, const proto::Start& start);
  void OnWorkerEnd(GenerationId id, uint32_t rank);
  // `hello` is that of the node that is told.
  void OnMasterSays(uint64_t master_id, const proto::Hello& hello,
                    const proto::MasterMessage& message);

  // All its workers are to make one more pass.
  void AddPass(GenerationId id);
  // `number` counts the worker's calls from 0. Nothing if it has made them all.
  std::optional<proto::WorkerRequest> NextCall(GenerationId id, uint32_t rank,
                                               uint32_t number);
  void OnAnswer(GenerationId id, uint32_t rank, uint32_t number,
                const proto::WorkerReply& reply);
  // Whether every call of the latest pass has succeeded, on every rank.
  bool PassSucceeded(GenerationId id) const;

 private:
  struct Generation {
    proto::Start start;
    uint32_t passes = 1;
    uint32_t successes = 0;  // in the latest pass
    int64_t job_floor = 0;   // what the job's counter must exceed
    std::set<int64_t> job_sums;
    int64_t adds = 0;  // to the generation's counter
    std::set<int64_t> sums;
    std::optional<uint32_t> lock_holder;
  };

  // An acknowledged value of the job's counter, and whose counter it is.
  struct Promise {
    uint64_t store = 0;
    int64_t value = 0;
  };

  struct Master {
    std::optional<Promise> highest;    // once it has started a generation
    std::map<uint64_t, int64_t> told;  // before that: by store, from its nodes
  };

  void OnJobSum(GenerationId id, int64_t sum);

  Checker& checker_;
  const proto::JobRules& rules_;
  std::map<GenerationId, Generation> generations_;
  int64_t job_adds_ = 0;
  // Under --failover, a value must survive every change of its job's master.
  std::map<int64_t, int64_t> highest_by_origin_;
  // Without --failover, a value must reach every master that is joined by a
  // node which was running when it was written.
  std::map<uint64_t, Master> masters_;
  std::map<NodeId, Promise> witnesses_;
};

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_LIBRARY_CHECKER_H_
