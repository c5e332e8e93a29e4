#ifndef LAUNCHER_RUNTIME_NODE_STORE_CHECK_H_
#define LAUNCHER_RUNTIME_NODE_STORE_CHECK_H_

#include "proto/control.pb.h"

namespace muster {

// Whether a worker of this generation has begun to meet the others through
// PyTorch's store, as init_process_group does. Asks the store, which may be on
// another node, so it blocks for up to a few seconds.
bool StoreIsInUse(const proto::Start& start);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_STORE_CHECK_H_
