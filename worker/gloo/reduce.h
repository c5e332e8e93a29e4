// Element-wise arithmetic in host memory, with NCCL's results.
#ifndef WORKER_GLOO_REDUCE_H_
#define WORKER_GLOO_REDUCE_H_

#include <cstddef>

#include "muster/muster.h"
#include "worker/core/backend.h"

namespace muster::worker {

// out[i] = a[i] op b[i] for `count` elements. `out` may be `a` or `b`.
using Reducer = void (*)(void* out, const void* a, const void* b, size_t count);

// For an average, this is the sum.
Reducer FindReducer(muster_dtype dtype, muster_op op);

// Divides every element; integers toward zero.
void Divide(Bytes elements, muster_dtype dtype, int divisor);

}  // namespace muster::worker

#endif  // WORKER_GLOO_REDUCE_H_
