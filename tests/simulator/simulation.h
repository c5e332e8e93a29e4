// One seeded run: a job of some shape, a spell of faults, then calm.
#ifndef TESTS_SIMULATOR_SIMULATION_H_
#define TESTS_SIMULATOR_SIMULATION_H_

#include <cstdint>
#include <ostream>
#include <string>

namespace muster::simulator {

struct Result {
  enum Ending {
    kSucceeded,   // it settled at its full size, and every node exited with 0
    kEnded,       // a fault rightly ended it, and every node exited
    kSuperseded,  // new nodes alone formed a new job, and checking stopped
  };

  std::string violation;  // empty if the guarantees held
  Ending ending = kSucceeded;
  uint64_t events = 0;
  size_t generations = 0;
  size_t masters = 0;
};

Result Simulate(uint64_t seed, std::ostream* trace = nullptr);

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_SIMULATION_H_
