// One call of each collective, with every result compared. Tests vary the case.
#ifndef TESTS_WORKERS_CONFORMANCE_TRIALS_H_
#define TESTS_WORKERS_CONFORMANCE_TRIALS_H_

#include <cstddef>
#include <functional>
#include <ostream>
#include <vector>

#include "muster/muster.h"
#include "tests/workers/conformance/suite.h"

namespace muster::conformance {

// How a call that takes a part for each rank is given them.
enum class Layout {
  kOneBuffer,
  kEqualParts,
  kUnequalParts,  // Some are empty.
};

struct Case {
  Team team = World();
  int root = 0;  // The position of the source or destination.
  muster_dtype dtype = MUSTER_FLOAT32;
  muster_op op = MUSTER_SUM;
  size_t count = 257;  // Of a buffer or an equal part.
  Layout layout = Layout::kOneBuffer;
  // Of the objects, by position; repeated as needed.
  std::vector<size_t> object_bytes = {1000, 0, 70'001, 1};
  muster_codec codec = MUSTER_UNCOMPRESSED;
  bool asynchronous = false;
  bool check = false;

  int root_rank() const { return team.ranks[root]; }
  bool on_root() const { return team.position() == root; }

  // Makes the call with this case's options, and expects it to succeed.
  void Run(const std::function<muster_code(const muster_options*)>& call) const;
};

std::ostream& operator<<(std::ostream& out, const Case& c);

// Each of these two is tried apart and in place.
void TryAllReduce(const Case& c);
void TryReduce(const Case& c);

void TryReduceScatter(const Case& c);
void TryBroadcast(const Case& c);
void TryScatter(const Case& c);
void TryGather(const Case& c);
void TryAllGather(const Case& c);
void TryAllToAll(const Case& c);

void TryScatterObject(const Case& c);
void TryBroadcastObject(const Case& c);
void TryGatherObject(const Case& c);
void TryAllGatherObject(const Case& c);

void TryReductions(const Case& c);
void TryMoves(const Case& c);
void TryObjects(const Case& c);
// All of the above, with equal and unequal parts, and a barrier.
void TryEverything(Case c);

}  // namespace muster::conformance

#endif  // TESTS_WORKERS_CONFORMANCE_TRIALS_H_
