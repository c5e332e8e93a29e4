#ifndef TESTS_DOUBLE_REDUCE_H_
#define TESTS_DOUBLE_REDUCE_H_

// NCCL's arithmetic. Needs no lock.

#include <cstddef>
#include <string>
#include <vector>

#include "worker/nccl/abi/nccl.h"

namespace muster::doubles {

// Returns 0 for an unknown type.
size_t ElementBytes(nccl::DataType type);

// Combines one array per rank, rounding to the type after each step. An integer
// average sums in the type and then divides; a floating one first multiplies by
// 1/n rounded to the type.
std::string ReduceParts(const std::vector<std::string>& parts,
                        nccl::DataType type, nccl::RedOp op);

}  // namespace muster::doubles

#endif  // TESTS_DOUBLE_REDUCE_H_
