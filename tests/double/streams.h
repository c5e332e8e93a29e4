#ifndef TESTS_DOUBLE_STREAMS_H_
#define TESTS_DOUBLE_STREAMS_H_

// Streams, ordered by vector clocks. Work counts as complete only once the host
// has observed it, by a query that succeeded. Checks made against that view
// give the same answer however fast the work really ran.

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>

#include "tests/double/engine.h"
#include "worker/nccl/abi/cuda.h"

namespace muster::doubles {

struct Stream;

// The `index`th piece of work on a stream, counted from 1.
struct Position {
  Stream* stream = nullptr;
  uint64_t index = 0;
};

// A set of work: on each stream, everything up to an index.
using Clock = std::map<Stream*, uint64_t>;

void Merge(Clock& into, const Clock& other);
bool Contains(const Clock& clock, Position position);

struct Work {
  // Called in each round once its turn has come, until it returns true.
  std::function<bool(Position)> step = [](Position) { return true; };
  // Set for NCCL's work: whether it still depends on other ranks.
  std::function<bool()> needs_peers;
};

struct Stream {
  enum class Kind { kLegacy, kBlocking, kNonBlocking };
  struct Queued {
    Work work;
    Clock after;
    std::optional<Time> start;
  };

  int device = 0;
  Kind kind = Kind::kLegacy;
  bool user_owned = false;   // Created by the user and not yet destroyed.
  int pending_launches = 0;  // Calls that NCCL has accepted but not enqueued.
  bool aborted = false;      // Has aborted work that DrainAborted must settle.
  Clock clock;               // Its own work and all that this waits for.
  uint64_t finished = 0;
  std::deque<Queued> queue;
  std::set<uint64_t> collectives;  // Indices of NCCL's work.
};

Stream* CreateStream(int device, Stream::Kind kind);

// Null for one that is destroyed or unknown.
Stream* FindStream(cuda::Stream handle);

// Returns the stream if it may be used now. Otherwise reports why not and
// returns null.
Stream* UsableStream(cuda::Stream handle);

// What new work on `stream` would wait for.
Clock Predecessors(Stream& stream);

// Runs `work` a random while after its predecessors and `also_after`.
Position Enqueue(Stream& stream, Work work, const Clock& also_after = {});

bool Finished(const Clock& clock);

// Notes that the host knows `clock` to have finished.
void Observe(const Clock& clock);
bool Observed(Position position);

// Runs `action` then. Actions that fall due together keep their order.
void WhenObserved(Position position, std::function<void()> action);

// Whether NCCL's work in `clock`, or on `device`, may still be running for all
// that the host knows.
bool HasOpenCollective(const Clock& clock);
bool HasOpenCollective(int device);

// Waits for and observes each stream marked `aborted`, except those that are
// stuck behind a communicator that lives on.
void DrainAborted();

}  // namespace muster::doubles

#endif  // TESTS_DOUBLE_STREAMS_H_
