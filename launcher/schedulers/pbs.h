// A job of PBS Professional, OpenPBS or Torque.
#ifndef LAUNCHER_SCHEDULERS_PBS_H_
#define LAUNCHER_SCHEDULERS_PBS_H_

#include "common/environment.h"
#include "launcher/schedulers/copies.h"

namespace muster {

FoundCopies FindPbsCopies(const Environment& environment);

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_PBS_H_
