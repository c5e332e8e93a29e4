#ifndef TESTS_WORKERS_CONFORMANCE_H_
#define TESTS_WORKERS_CONFORMANCE_H_

#include "muster/muster.h"

namespace muster::tests {

// Runs every collective with every type, on up to 4 ranks. Returns how many
// results it compared, and throws at the first wrong one.
int RunConformance(muster_memory memory);

}  // namespace muster::tests

#endif  // TESTS_WORKERS_CONFORMANCE_H_
