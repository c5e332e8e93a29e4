#include "worker/collectives/background_check.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "worker/core/work_queue.h"
#include "worker/gloo/mesh.h"
#include "worker/gloo/tree.h"

namespace muster::worker {
namespace {

constexpr Milliseconds kInterval(100);
constexpr uint64_t kMostCallsInRound = Tree::kMostBytes / sizeof(uint64_t);
// The process exits this long after a mismatch, so that a call that is under
// way can return the error first.
constexpr Milliseconds kTimeToReturn(400);
constexpr Milliseconds kTimeToExplain(5000);
constexpr Milliseconds kTimeToConnect(30'000);
constexpr Milliseconds kTimeToConnectPerRank(5);

std::atomic<bool> has_failed = false;

}  // namespace

absl::Status CompareAtMaster(Job& job, const GroupMembers& members,
                             const CallSignature& signature,
                             const std::string& meeting, const Call& call) {
  ASSIGN_OR_RETURN(
      std::vector<std::string> signatures,
      job.Meet(members, {.name = meeting, .value = Serialize(signature)},
               call));
  return Compare(members.ByPosition(std::move(signatures)), members);
}

BackgroundCheck::BackgroundCheck(Job& job, GroupMembers members)
    : job_(job), members_(std::move(members)) {
  work_ = std::make_shared<Work>(
      Task{.run = [this](const Call& call) { return Run(call); },
           .job_failure = &job.failure()},
      Deadline(kLongestTimeout));
  WorkQueue().Enqueue(work_);
}

BackgroundCheck::~BackgroundCheck() {
  work_->Cancel(absl::CancelledError());
  work_->Wait().IgnoreError();
}

void BackgroundCheck::Add(CallSignature signature, uint64_t fingerprint) {
  const std::lock_guard lock(mutex_);
  if (ended_) return;
  entries_.push_back({std::move(signature), fingerprint});
  if (entries_.size() == 1) changed_.notify_one();
}

std::shared_ptr<Work> BackgroundCheck::Finish() {
  const std::lock_guard lock(mutex_);
  finishing_ = true;
  changed_.notify_one();
  return work_;
}

bool BackgroundCheck::HasFailed() { return has_failed; }

void BackgroundCheck::EndProcess() { _exit(1); }

uint64_t BackgroundCheck::AwaitCalls(Clock::time_point not_before,
                                     const Call& call) {
  bool failed = false;
  const Failure::Listener listener(call.failure, [&](const absl::Status&) {
    const std::lock_guard lock(mutex_);
    failed = true;
    changed_.notify_one();
  });
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, not_before, [&] { return failed || finishing_; });
  changed_.wait(lock,
                [&] { return failed || finishing_ || !entries_.empty(); });
  return failed ? 0 : std::min<uint64_t>(entries_.size(), kMostCallsInRound);
}

absl::Status BackgroundCheck::Run(const Call& call) {
  const absl::Cleanup end = [this] {
    const std::lock_guard lock(mutex_);
    ended_ = true;
    entries_.clear();
  };
  const auto connected = Mesh::Connect(
      job_, members_, Mesh::Shape::kTree,
      {Deadline(kTimeToConnect + kTimeToConnectPerRank * members_.size()),
       call.failure});
  if (!connected.ok()) {
    if (call.failure.status().ok()) {
      absl::FPrintF(stderr,
                    "muster: warning: rank %d cannot compare its calls on the "
                    "GPU with the others'; MUSTER_CHECK=1 can. %s\n",
                    members_.own_rank(), connected.status().message());
    }
    return connected.status();
  }
  Mesh& mesh = **connected;
  Tree tree(mesh);
  const auto all_reduce = [&](std::span<uint64_t> terms, muster_op op) {
    return mesh.Run(call, [&] {
      tree.AllReduce(0, std::as_writable_bytes(terms), {MUSTER_INT64, op});
      return absl::OkStatus();
    });
  };

  Clock::time_point next_round = Clock::now();
  while (uint64_t count = AwaitCalls(next_round, call)) {
    RETURN_IF_ERROR(all_reduce({&count, 1}, MUSTER_MIN));
    std::vector<uint64_t> sums(count);
    std::unique_lock lock(mutex_);
    for (size_t i = 0; i < count; ++i) sums[i] = entries_[i].fingerprint;
    lock.unlock();
    RETURN_IF_ERROR(all_reduce(sums, MUSTER_SUM));
    const auto odd = std::ranges::find_if(sums, [](auto s) { return s != 0; });
    lock.lock();
    entries_.erase(entries_.begin(), entries_.begin() + (odd - sums.begin()));
    if (odd != sums.end()) {
      const CallSignature signature = entries_.front().signature;
      lock.unlock();
      return Fail(signature, call);
    }
    if (count < kMostCallsInRound) next_round = Clock::now() + kInterval;
  }
  return absl::OkStatus();
}

absl::Status BackgroundCheck::Fail(const CallSignature& signature,
                                   const Call& call) {
  has_failed = true;
  absl::Status cause =
      CompareAtMaster(job_, members_, signature, "background check",
                      {Deadline(kTimeToExplain), call.failure});
  if (!absl::IsFailedPrecondition(cause)) {
    cause = absl::FailedPreconditionError(absl::StrFormat(
        "The ranks disagree: rank %d called %s, and another did not. Every "
        "rank must make the same calls.",
        members_.own_rank(), signature.text));
  }
  absl::FPrintF(stderr, "muster: %s\n", cause.message());
  job_.failure().Set(cause);
  std::thread([] {
    std::this_thread::sleep_for(kTimeToReturn);
    EndProcess();
  }).detach();
  return cause;
}

}  // namespace muster::worker
