// What an agent tells the worker library without asking the master.
#ifndef LAUNCHER_CORE_LIBRARY_REPLIES_H_
#define LAUNCHER_CORE_LIBRARY_REPLIES_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "proto/control.pb.h"
#include "proto/worker.pb.h"

namespace muster {

absl::Status UnknownRequest();
absl::Status JobFailed(const std::string& reason);

proto::WorkerReply ErrorReply(uint64_t id, const absl::Status& status);

// Refuses a library that speaks another protocol.
absl::Status CheckVersion(const proto::WorkerRequest::Attach& attach);

// The local rank and size count the workers of this node.
proto::WorkerReply PlacementReply(uint64_t id, const proto::Start& start,
                                  uint32_t local_rank, uint32_t workers);

}  // namespace muster

#endif  // LAUNCHER_CORE_LIBRARY_REPLIES_H_
