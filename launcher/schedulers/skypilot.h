// The run section of a SkyPilot task.
#ifndef LAUNCHER_SCHEDULERS_SKYPILOT_H_
#define LAUNCHER_SCHEDULERS_SKYPILOT_H_

#include "common/environment.h"
#include "launcher/schedulers/copies.h"

namespace muster {

FoundCopies FindSkyPilotCopies(const Environment& environment);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_SKYPILOT_H_
