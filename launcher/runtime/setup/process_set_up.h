#ifndef LAUNCHER_RUNTIME_SETUP_PROCESS_SET_UP_H_
#define LAUNCHER_RUNTIME_SETUP_PROCESS_SET_UP_H_

#include "common/environment.h"

namespace muster {

// Limits, signals and the debugging log. Call it after the keeper has been
// forked, so that workers inherit none of this.
void SetUpProcess(const Environment& environment);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_SETUP_PROCESS_SET_UP_H_
