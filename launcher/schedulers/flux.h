// A job of Flux, or the script or shell of one of its allocations.
#ifndef LAUNCHER_SCHEDULERS_FLUX_H_
#define LAUNCHER_SCHEDULERS_FLUX_H_

#include "common/environment.h"
#include "launcher/schedulers/copies.h"

namespace muster {

FoundCopies FindFluxCopies(const Environment& environment);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_FLUX_H_
