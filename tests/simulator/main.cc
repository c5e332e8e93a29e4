// simulate SEED         replays one run, with all that happens in it
// simulate FIRST LAST   runs those seeds, and names the ones that fail
#include <array>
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
  std::array<uint64_t, 3> endings{};
  for (uint64_t seed = first; seed <= last; ++seed) {
    const Result result =
        muster::simulator::Simulate(seed, argc == 2 ? &std::cout : nullptr);
    events += result.events;
    generations += result.generations;
    if (result.violation.empty()) {
      ++endings[result.ending];
    } else {
      ++failed;
      std::cout << "seed " << seed << ": " << result.violation << '\n'
                << std::flush;
    }
  }
  std::cout << failed << " seeds failed. " << endings[Result::kSucceeded]
            << " jobs succeeded, " << endings[Result::kEnded]
            << " were rightly ended, " << endings[Result::kSuperseded]
            << " were superseded; " << generations << " generations, " << events
            << " events.\n";
  return failed == 0 ? 0 : 1;
}
