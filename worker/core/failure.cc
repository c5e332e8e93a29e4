#include "worker/core/failure.h"

#include <chrono>
#include <utility>

namespace muster::worker {

Failure::Listener::Listener(Failure& failure, Wake wake) : failure_(failure) {
  const std::lock_guard lock(failure_.mutex_);
  if (!failure_.status_.ok()) wake(failure_.status_);
  entry_ =
      failure_.listeners_.insert(failure_.listeners_.end(), std::move(wake));
}

Failure::Listener::Listener(Failure& failure, Failure& follower)
    : Listener(failure, [&follower](const absl::Status& cause) {
        follower.Set(cause);
      }) {}

Failure::Listener::~Listener() {
  const std::lock_guard lock(failure_.mutex_);
  failure_.listeners_.erase(entry_);
}

void Failure::Set(absl::Status cause) {
  const std::lock_guard lock(mutex_);
  if (!status_.ok()) return;
  status_ = std::move(cause);
  for (const auto& wake : listeners_) wake(status_);
  failed_.notify_all();
}

absl::Status Failure::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

absl::Status Failure::CauseOr(absl::Status symptom) const {
  constexpr std::chrono::milliseconds kNoticeDelay(500);
  std::unique_lock lock(mutex_);
  if (failed_.wait_for(lock, kNoticeDelay, [&] { return !status_.ok(); })) {
    return status_;
  }
  return symptom;
}

}  // namespace muster::worker
