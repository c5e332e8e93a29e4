// What master and agent both read from a request to the store.
#ifndef LAUNCHER_CORE_KV_REQUESTS_H_
#define LAUNCHER_CORE_KV_REQUESTS_H_

#include <cstddef>
#include <string>

#include "launcher/core/kv/value.h"
#include "proto/store.pb.h"

namespace muster {

// The most open calls of one node, held locks included. It bounds the master's
// memory.
inline constexpr size_t kMaxOpenCalls = 16384;

Key KeyOf(const proto::StoreRequest& request);

// "key 'lr'", "lock 'cache'", "barrier 'loaded'"
std::string Subject(const proto::StoreRequest& request);

}  // namespace muster

#endif  // LAUNCHER_CORE_KV_REQUESTS_H_
