#include "worker/nccl/abort_notice.h"

#include <thread>

#include "absl/strings/str_cat.h"
#include "worker/core/hash.h"
#include "worker/core/work_queue.h"

namespace muster::worker {
namespace {

constexpr std::chrono::seconds kTimeToStore(1);
// The time allowed for a stored notice to get from the master to every rank.
constexpr Milliseconds kTimeToSpread(200);

}  // namespace

// The id is fresh for each communicator, so it can name the key. It is also a
// secret, so only its hash is used.
AbortNotice::AbortNotice(Job& job, const std::string& id)
    : job_(job), key_(absl::StrCat("nccl-abort/", StableHash(id))) {
  listening_ = std::make_shared<Work>(
      Task{[this](const Call& call) { return Listen(call); }},
      Deadline(kLongestTimeout));
  WorkQueue().Enqueue(listening_);
}

AbortNotice::~AbortNotice() {
  listening_->Cancel(absl::CancelledError());
  listening_->Wait().IgnoreError();
}

absl::Status AbortNotice::Listen(const Call& call) {
  while (true) {
    const absl::StatusOr<std::string> text =
        job_.Get(key_, {Deadline(std::chrono::hours(24)), call.failure});
    if (absl::IsDeadlineExceeded(text.status())) continue;
    if (text.ok()) received_.Set(absl::AbortedError(*text));
    return text.status();
  }
}

absl::Status AbortNotice::status() const {
  // A cancellation comes from this process, and says nothing of other ranks.
  absl::Status failure = job_.failure().status();
  return failure.ok() || absl::IsCancelled(failure) ? received_.status()
                                                    : failure;
}

void AbortNotice::Give(const absl::Status& cause) {
  if (status().ok()) {
    Failure never;
    job_.Put(key_,
             absl::StrCat("Rank ", job_.placement().rank,
                          " has given up on this group: ", cause.message()),
             {Deadline(kTimeToStore), never})
        .IgnoreError();
  }
  std::this_thread::sleep_for(kTimeToSpread);
}

}  // namespace muster::worker
