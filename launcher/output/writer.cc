#include "launcher/output/writer.h"

#include <fcntl.h>

#include <cerrno>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/process/files.h"

namespace muster {

Writer::Writer(Loop& loop, std::function<void(const std::string&)> on_loss)
    : loop_(loop), on_loss_(std::move(on_loss)) {}

void Writer::Write(std::shared_ptr<Destination> destination,
                   std::string bytes) {
  constexpr size_t kSmall = 4096;
  unwritten_ += bytes.size();
  {
    const std::lock_guard lock(mutex_);
    if (!queue_.empty() && queue_.back().destination == destination &&
        !queue_.back().closes && bytes.size() < kSmall) {
      queue_.back().bytes += bytes;
      return;
    }
    ++jobs_;
    queue_.push_back({std::move(destination), std::move(bytes)});
  }
  has_work_.notify_one();
  if (!std::exchange(started_, true)) std::thread([this] { Run(); }).detach();
}

void Writer::Close(std::shared_ptr<Destination> file) {
  const std::lock_guard lock(mutex_);
  ++jobs_;
  queue_.push_back({.destination = std::move(file), .closes = true});
  has_work_.notify_one();
}

void Writer::OnProgress(std::function<void()> callback) {
  waiters_.push_back(std::move(callback));
}

void Writer::Run() {
  for (;;) {
    std::vector<Job> batch;
    {
      std::unique_lock lock(mutex_);
      has_work_.wait(lock, [this] { return !queue_.empty(); });
      batch.swap(queue_);
    }
    uint64_t bytes = 0;
    for (const Job& job : batch) {
      Perform(job);
      bytes += job.bytes.size();
    }
    const size_t jobs = batch.size();
    batch.clear();
    loop_.Post([this, jobs, bytes] { NoteProgress(jobs, bytes); });
  }
}

void Writer::Perform(const Job& job) {
  Destination& destination = *job.destination;
  if (job.closes) {
    destination.fd = -1;
    return destination.owned_fd.Reset();
  }
  if (destination.fd < 0) {
    destination.owned_fd.Reset(open(destination.name.c_str(),
                                    O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC,
                                    0666));
    destination.fd = destination.owned_fd.get();
  }
  // A disk may have room again, so every write is tried.
  const size_t written =
      destination.fd < 0 ? 0 : WriteFully(destination.fd, job.bytes);
  if (written == job.bytes.size()) return;
  const int error = errno;
  lost_ += job.bytes.size() - written;
  if (std::exchange(destination.failed, true)) return;
  loop_.Post(
      [this, problem = absl::StrCat("cannot write to ", destination.name, ": ",
                                    ErrorText(error))] { on_loss_(problem); });
}

void Writer::NoteProgress(size_t jobs, uint64_t bytes) {
  jobs_ -= jobs;
  unwritten_ -= bytes;
  for (const auto& waiter : std::exchange(waiters_, {})) waiter();
}

}  // namespace muster
