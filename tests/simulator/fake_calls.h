#ifndef TESTS_SIMULATOR_FAKE_CALLS_H_
#define TESTS_SIMULATOR_FAKE_CALLS_H_

#include <cstdint>

#include "launcher/core/diagnosis/call_sample.h"
#include "tests/simulator/schedule.h"

namespace muster::simulator {

// One rank holds its generation up.
struct Stall {
  enum class Kind {
    kAbsent,    // it does not come to the next collective
    kMismatch,  // it comes with another size
  };

  Kind kind = Kind::kAbsent;
  uint32_t rank = 0;
  Micros began = 0;
};

// What the probe of `rank` says in a job whose steps each have an all-reduce
// within pairs of ranks, and then one of all ranks. `stall` may be null.
CallSample SampleOfCalls(uint32_t rank, uint32_t world_size, const Stall* stall,
                         Micros now);

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_FAKE_CALLS_H_
