// simulate SEED         replays one run, with all that happens in it
// simulate FIRST LAST   runs those seeds, and names the ones that fail
#include <iostream>

#include "absl/strings/numbers.h"
#include "tests/simulator/simulation.h"

int main(int argc, char** argv) {
  using muster::simulator::Result;
  uint64_t first = 0;
  uint64_t last = 0;
  if (argc < 2 || argc > 3 || !absl::SimpleAtoi(argv[1], &first) ||
      !absl::SimpleAtoi(argv[argc - 1], &last)) {
    std::cerr << "Usage: simulate SEED, or simulate FIRST LAST\n";
    return 2;
  }
  uint64_t failed = 0;
  uint64_t events = 0;
  uint64_t generations = 0;
  uint64_t succeeded = 0;
  uint64_t second_jobs = 0;
  for (uint64_t seed = first; seed <= last; ++seed) {
    const Result result =
        muster::simulator::Simulate(seed, argc == 2 ? &std::cout : nullptr);
    events += result.events;
    generations += result.generations;
    if (result.violation.empty()) {
      succeeded += result.succeeded ? 1 : 0;
      second_jobs += result.had_second_job ? 1 : 0;
    } else {
      ++failed;
      std::cout << "seed " << seed << ": " << result.violation << '\n'
                << std::flush;
    }
  }
  std::cout << failed << " seeds failed. " << succeeded
            << " jobs succeeded, and " << last - first + 1 - failed - succeeded
            << " were rightly ended. " << second_jobs
            << " had a second job with their id; " << generations
            << " generations, " << events << " events.\n";
  return failed == 0 ? 0 : 1;
}
