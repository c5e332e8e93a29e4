#ifndef TESTS_SIMULATOR_FAULTS_H_
#define TESTS_SIMULATOR_FAULTS_H_

#include "tests/simulator/cluster_operator.h"

namespace muster::simulator {

// One fault of any kind, at a random place. It may strike at any time.
void InjectFault(Operator& admin);

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_FAULTS_H_
