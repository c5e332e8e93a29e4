// A job of LSF.
#ifndef LAUNCHER_SCHEDULERS_LSF_H_
#define LAUNCHER_SCHEDULERS_LSF_H_

#include "common/environment.h"
#include "launcher/schedulers/copies.h"

namespace muster {

FoundCopies FindLsfCopies(const Environment& environment);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_LSF_H_
