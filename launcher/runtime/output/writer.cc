#include "launcher/runtime/output/writer.h"

#include <fcntl.h>
#include <poll.h>

#include <cerrno>
#include <csignal>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "launcher/base/files.h"

namespace muster {
namespace {

constexpr int kMaxInterruptions = 100;

// A blocked write reports its progress only when a signal interrupts it. Small
// writes would show progress too, but would slow all output.
int InterruptSignal() { return SIGRTMAX - 1; }

void AcceptInterruptions() {
  struct sigaction action{};
  action.sa_handler = [](int) {};
  sigaction(InterruptSignal(), &action, nullptr);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, InterruptSignal());
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

}  // namespace

Writer::Writer(Loop& loop, std::function<void(const std::string&)> on_loss)
    : loop_(loop), on_loss_(std::move(on_loss)) {}

void Writer::Write(const std::shared_ptr<Destination>& destination,
                   std::string_view bytes) {
  given_ += bytes.size();
  if (abandoned_) return;
  unwritten_ += bytes.size();
  {
    const std::lock_guard lock(mutex_);
    std::vector<Job>& jobs = queue_.jobs;
    queue_.bytes += bytes;
    if (!jobs.empty() && jobs.back().destination == destination &&
        !jobs.back().closes) {
      jobs.back().size += bytes.size();
      return;
    }
    ++jobs_;
    jobs.push_back({destination, bytes.size()});
  }
  has_work_.notify_one();
  if (thread_) return;
  std::thread thread([this] { Run(); });
  thread_ = thread.native_handle();
  thread.detach();
}

void Writer::Close(std::shared_ptr<Destination> file) {
  if (!thread_) return;
  const std::lock_guard lock(mutex_);
  ++jobs_;
  queue_.jobs.push_back({.destination = std::move(file), .closes = true});
  has_work_.notify_one();
}

bool Writer::Stalled() {
  InterruptWrite();
  return stall_watch_.Stalled(last_fd_, written_);
}

void Writer::Abandon() {
  abandoned_ = true;
  // The signal may come just before the write, and a hung disk ignores it.
  for (int i = 0; writing_ && i < kMaxInterruptions; ++i) {
    InterruptWrite();
    absl::SleepFor(absl::Milliseconds(1));
  }
  loop_.Post([this] { NoteProgress(0, 0); });
}

void Writer::InterruptWrite() {
  if (thread_ && writing_) pthread_kill(*thread_, InterruptSignal());
}

void Writer::OnProgress(std::function<void()> callback) {
  waiters_.push_back(std::move(callback));
}

void Writer::Run() {
  AcceptInterruptions();
  for (Batch batch;;) {
    {
      std::unique_lock lock(mutex_);
      has_work_.wait(lock, [this] { return !queue_.jobs.empty(); });
      std::swap(batch, queue_);
    }
    std::string_view rest = batch.bytes;
    for (const Job& job : batch.jobs) {
      Perform(job, rest.substr(0, job.size));
      rest.remove_prefix(job.size);
    }
    const size_t jobs = batch.jobs.size();
    const uint64_t bytes = batch.bytes.size();
    batch.jobs.clear();
    batch.bytes.clear();
    if (bytes > 2 * kHighWater) batch.bytes.shrink_to_fit();
    loop_.Post([this, jobs, bytes] { NoteProgress(jobs, bytes); });
  }
}

void Writer::Perform(const Job& job, std::string_view bytes) {
  Destination& destination = *job.destination;
  if (job.closes) {
    const bool owned = destination.owned_fd.valid();
    const int fd = owned ? destination.owned_fd.Release()
                         : fcntl(destination.fd, F_DUPFD_CLOEXEC, 0);
    if (owned) destination.fd = -1;
    if (fd >= 0 && close(fd) != 0 && errno != EINTR) {
      NoteError(destination, errno);
    }
    return;
  }
  if (destination.fd < 0) {
    destination.owned_fd.Reset(TEMP_FAILURE_RETRY(
        open(destination.name.c_str(),
             O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)));
    destination.fd = destination.owned_fd.get();
  }
  // A disk may have room again, so every write is tried.
  const int error =
      destination.fd < 0 ? errno : WriteOut(destination.fd, bytes);
  if (error != 0 && !bytes.empty()) NoteError(destination, error);
}

int Writer::WriteOut(int fd, std::string_view bytes) {
  last_fd_ = fd;
  writing_ = true;
  int error = 0;
  while (!bytes.empty() && error == 0 && !abandoned_) {
    const ssize_t size = write(fd, bytes.data(), bytes.size());
    if (size >= 0) {
      written_ += size;
      bytes.remove_prefix(size);
    } else if (errno == EAGAIN) {
      pollfd writable{.fd = fd, .events = POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      error = errno;
    }
  }
  writing_ = false;
  return error;
}

void Writer::NoteError(Destination& destination, int error) {
  const bool hung_up = destination.is_terminal && error == EIO;
  if (!hung_up && !ReaderHasClosed(error)) failed_ = true;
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
