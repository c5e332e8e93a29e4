// The C interface of muster's worker library. muster.hpp wraps it for C++.
#ifndef MUSTER_MUSTER_H_
#define MUSTER_MUSTER_H_

#include "muster/collectives.h"
#include "muster/core.h"
#include "muster/steps.h"
#include "muster/store.h"

#endif  // MUSTER_MUSTER_H_
