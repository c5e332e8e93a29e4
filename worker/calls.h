// What every function of the C interface does: check the options, run now or
// later, and turn errors into codes and text.
#ifndef WORKER_CALLS_H_
#define WORKER_CALLS_H_

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "muster/muster.h"
#include "worker/call_log.h"
#include "worker/core/work_queue.h"
#include "worker/process.h"

struct muster_work {
  const char* call;
  pid_t process;
  std::shared_ptr<muster::worker::Work> work;
  // Runs if the handle is freed before a wait has shown that the work ended.
  std::function<void()> undo;
  std::atomic<bool> seen = false;
  // Only for a send or a receive.
  std::weak_ptr<muster::worker::CallLog::Entry> transfer;
};

namespace muster::worker {

// muster_options, checked.
struct CallOptions {
  const char* call = nullptr;  // the function's name
  std::optional<Milliseconds> timeout;
  void* stream = nullptr;
  muster_work** work = nullptr;
  std::string refusal;
  bool check = false;
  muster_codec codec = MUSTER_UNCOMPRESSED;
  uint64_t max_object_bytes = uint64_t{16} << 30;
  muster_lifetime lifetime = MUSTER_FOR_GENERATION;
};

// Copies a struct that begins with its size into this version's, which must be
// zeroed, whichever version the program was built for.
absl::Status CopyOptions(const char* type, const void* given,
                         size_t smallest_size, void* copy, size_t copy_size);

// The body of the function named `call`. No exception leaves it.
muster_code Guarded(const char* call, absl::FunctionRef<absl::Status()> body);
muster_code WithOptions(
    const char* call, const muster_options* options,
    absl::FunctionRef<absl::Status(const CallOptions&)> body);

const char* LastError();

// Runs the work on `queue` and returns its result, or, for an asynchronous
// call, hands out its handle. A call that need not be ordered with others
// passes a fresh queue. `held` is released once the work is queued or begun.
absl::Status Perform(const CallOptions& options, WorkQueue& queue,
                     std::shared_ptr<Work> work,
                     std::unique_lock<std::mutex> held = {});

// Makes a work that ends if the job fails. Leaving the job waits for it.
std::shared_ptr<Work> WorkInJob(const std::shared_ptr<Membership>& membership,
                                const CallOptions& options, Task task);

}  // namespace muster::worker

#endif  // WORKER_CALLS_H_
