// One seeded run: a job of some shape, a spell of faults, then calm.
#ifndef TESTS_SIMULATOR_SIMULATION_H_
#define TESTS_SIMULATOR_SIMULATION_H_

#include <cstdint>
#include <ostream>
#include <string>

namespace muster::simulator {

struct Result {
  std::string violation;  // empty if the guarantees held
  // Every node exited with 0. Otherwise a fault has rightly ended the job.
  bool succeeded = false;
  bool had_second_job = false;  // with the same id
  uint64_t events = 0;
  size_t generations = 0;
  size_t masters = 0;
};

Result Simulate(uint64_t seed, std::ostream* trace = nullptr);

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_SIMULATION_H_
