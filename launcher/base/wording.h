// Pieces of the sentences that muster prints.
#ifndef LAUNCHER_BASE_WORDING_H_
#define LAUNCHER_BASE_WORDING_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "proto/control.pb.h"

namespace muster {

// Text from a worker or another node, made safe for a terminal and for a
// protobuf string: valid UTF-8, no colour codes, and no control character but
// newline and tab.
std::string Printable(std::string_view text);

// "0.3s", "45s", "5m", "2h14m"
std::string Brief(absl::Duration duration);

// "SIGTERM"
std::string SignalName(int signal);

// The inverse of SignalName, or 0.
int SignalNumber(const std::string& name);

// "1 node", "2 nodes"
std::string Count(size_t count, const std::string& noun);

// "rank 3", "ranks 0-2"
std::string Ranks(const std::string& folded);

// Whether it is a UUID, as are the ids that muster makes up.
bool IsGeneratedJobId(const std::string& job_id);

// "7f3a1c2e" for a generated id; any other stays whole.
std::string ShortJobId(const std::string& job_id);

// "gpu17:29400", "[fd00::1]:29400"
std::string HostPort(const proto::Address& address);

// "rank 11 (gpu17, local rank 3, pid 41822) exited with status 1"
std::string Describe(const proto::Failure& failure);

}  // namespace muster

#endif  // LAUNCHER_BASE_WORDING_H_
