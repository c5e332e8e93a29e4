// Extracts from a failed worker's stderr and error file when it failed, with
// which message, and whether it only complained about a peer.
#ifndef LAUNCHER_CORE_AGENT_BLAME_H_
#define LAUNCHER_CORE_AGENT_BLAME_H_

#include <optional>
#include <string>

#include "absl/time/time.h"
#include "launcher/core/agent/tail.h"
#include "proto/verdict.pb.h"

namespace muster {

// A traceback dates a failure if its rank fails by itself within this time.
inline constexpr absl::Duration kTracebackLifetime = absl::Seconds(10);

// What PyTorch's @record has written.
struct RecordedError {
  std::string traceback;
  std::string json;
  absl::Duration age;
};

struct Evidence {
  Tail stderr_tail;
  std::optional<RecordedError> recorded;
};

struct LastWords {
  std::string text;
  std::string error_file;
  absl::Time raised_at = absl::InfinitePast();
  bool blames_peer = false;
};

LastWords ReadLastWords(const Evidence& evidence, absl::Time now);

// Puts `words` before any text that `failure` already has.
void AddLastWords(const LastWords& words, proto::Failure& failure);

}  // namespace muster

#endif  // LAUNCHER_CORE_AGENT_BLAME_H_
