#ifndef TESTS_SIMULATOR_TRIALS_H_
#define TESTS_SIMULATOR_TRIALS_H_

#include "tests/simulator/cluster_operator.h"

namespace muster::simulator {

// Strikes a job that has settled with one fault, or one sequence of them, for
// which the product promises more than to recover somehow, and checks that.
void RunTrial(Operator& admin);

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_TRIALS_H_
