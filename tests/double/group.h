#ifndef TESTS_DOUBLE_GROUP_H_
#define TESTS_DOUBLE_GROUP_H_

// The calling thread's NCCL group. A call outside one is a group of its own.

#include "tests/double/communicator.h"
#include "tests/double/launch.h"
#include "worker/nccl/abi/nccl.h"

namespace muster::doubles {

void OpenGroup();

void AddToGroup(const Transfer& transfer);
void AddInitToGroup(Communicator& comm);

// Makes the group launch nothing and end with `result`, unless that is success.
void SpoilGroup(nccl::Result result);

// Closes one level. The outermost launches, or defers that to polls.
nccl::Result CloseGroup();

}  // namespace muster::doubles

#endif  // TESTS_DOUBLE_GROUP_H_
