// One collective with checked arguments, ready to run on a back end.
#ifndef WORKER_COLLECTIVES_OPERATION_H_
#define WORKER_COLLECTIVES_OPERATION_H_

#include <functional>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "worker/collectives/call_signature.h"
#include "worker/core/backend.h"
#include "worker/core/group_members.h"

namespace muster::worker {

struct Context {
  Backend& backend;
  const GroupMembers& members;
  const Call& call;
  // An error that all ranks get alike, so the back end stays usable. An error
  // that an operation returns disconnects its back end instead.
  absl::Status shared_error;
};

struct Operation {
  CallSignature signature;
  // Must lie in the back end's memory.
  std::vector<ConstBytes> buffers;
  std::function<absl::Status(Context&)> run;
  // Whether `run` takes long on the host, as to pack an object.
  bool is_slow_to_launch = false;
  std::optional<Piggyback> piggyback;  // does the same as `run`
  bool is_compared = false;            // through the master, before it runs
};

template <typename... Args>
absl::Status Invalid(const absl::FormatSpec<Args...>& format,
                     const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

}  // namespace muster::worker

#endif  // WORKER_COLLECTIVES_OPERATION_H_
