// The C++20 interface of muster's worker library: a header-only wrapper of
// muster.h, whose headers state each call's contract. Failures throw
// muster::Error.
//
//   muster::Session session;
//   std::vector<float> gradient = ...;
//   muster::AllReduce(gradient, MUSTER_AVERAGE);
#ifndef MUSTER_MUSTER_HPP_
#define MUSTER_MUSTER_HPP_

#include "muster/collectives.hpp"
#include "muster/core.hpp"
#include "muster/muster.h"
#include "muster/objects.hpp"
#include "muster/steps.hpp"
#include "muster/store.hpp"

#endif  // MUSTER_MUSTER_HPP_
