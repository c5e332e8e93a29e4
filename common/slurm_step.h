#ifndef COMMON_SLURM_STEP_H_
#define COMMON_SLURM_STEP_H_

#include "absl/time/time.h"
#include "common/environment.h"

namespace muster {

// Whether srun started this process, or the script that runs it. A batch script
// and an interactive shell have no peers, whatever their allocation is.
//
// It reads /proc, since the variables cannot tell: a batch job inherits those
// of a step that submits it, and a step those of the shell that starts it.
bool InSlurmStep(const Environment& environment);

// When to stop, on the wall clock, to have `needed` left before
// $SLURM_JOB_END_TIME. That is never more than half of what is left `now`.
// Infinite without a limit, and for one that is past, and so was extended.
absl::Time TimeToStopBeforeLimit(const Environment& environment,
                                 absl::Duration needed, absl::Time now);

}  // namespace muster

#endif  // COMMON_SLURM_STEP_H_
