// Runs the workload on this rank's device, a few times.
#ifndef WORKER_CHECK_ARITHMETIC_H_
#define WORKER_CHECK_ARITHMETIC_H_

#include "worker/check/report.h"

namespace muster::check {

// Each gives the best speed of its runs, and leaves `node` at 0.

// On one core, by the thread's CPU time, so waiting for a core does not count.
DeviceFigures MeasureCpu();

// Through the driver, which compiles the kernel, and by the GPU's own clock.
DeviceFigures MeasureGpu();

}  // namespace muster::check

#endif  // WORKER_CHECK_ARITHMETIC_H_
