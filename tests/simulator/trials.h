#ifndef TESTS_SIMULATOR_TRIALS_H_
#define TESTS_SIMULATOR_TRIALS_H_

#include "tests/simulator/cluster_operator.h"

namespace muster::simulator {

// Injects into a settled job one fault, or one sequence of faults, for which
// muster promises a specific outcome, and checks that outcome.
void RunTrial(Operator& admin);

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_TRIALS_H_
