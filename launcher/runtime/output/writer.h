#ifndef LAUNCHER_RUNTIME_OUTPUT_WRITER_H_
#define LAUNCHER_RUNTIME_OUTPUT_WRITER_H_

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/output/stall_watch.h"

namespace muster {

// A console stream, or a log file that is created with its first write.
// Only its writer's thread touches it.
struct Destination {
  std::string name;  // a file's path
  int fd = -1;
  UniqueFd owned_fd;
  bool failed = false;
  bool is_terminal = false;
};

// Does blocking writes on a thread of its own, which starts with the first, so
// that a slow reader or disk never holds up the loop. All calls and callbacks
// are on the loop. Must live for as long as the loop runs.
class Writer {
 public:
  // `on_loss` is called for the first failure of each destination.
  Writer(Loop& loop, std::function<void(const std::string&)> on_loss);

  // Never refuses. It is for the caller to stop reading while full().
  void Write(const std::shared_ptr<Destination>& destination,
             std::string_view bytes);

  // Closing can block too, and on NFS only close reports a full disk. A
  // descriptor that `file` does not own is checked for that error, and stays
  // open.
  void Close(std::shared_ptr<Destination> file);

  // As StallWatch::Stalled.
  bool Stalled();
  // Writes no more. What is left, and all that comes later, is lost.
  void Abandon();

  bool full() const { return !abandoned_ && unwritten_ >= kHighWater; }
  bool idle() const { return abandoned_ || jobs_ == 0; }
  bool abandoned() const { return abandoned_; }
  uint64_t unwritten_bytes() const { return unwritten_; }
  uint64_t given_bytes() const { return given_; }
  uint64_t written_bytes() const { return written_; }

  // These two are for when it is idle. A reader that has closed its end wants
  // no more, so what it loses is no failure.
  uint64_t lost_bytes() const { return given_ - written_; }
  bool failed() const { return failed_ || (abandoned_ && lost_bytes() > 0); }

  // Calls back once, when more has been written.
  void OnProgress(std::function<void()> callback);

 private:
  static constexpr uint64_t kHighWater = 512 << 10;

  struct Job {
    std::shared_ptr<Destination> destination;
    size_t size = 0;
    bool closes = false;
  };

  // The loop fills one while the thread writes another. Both are used again,
  // since fresh memory costs more in page faults than the write itself.
  struct Batch {
    std::vector<Job> jobs;
    std::string bytes;  // of all jobs, in their order
  };

  void Run();
  void Perform(const Job& job, std::string_view bytes);
  // Returns the error, or 0.
  int WriteOut(int fd, std::string_view bytes);
  void NoteError(Destination& destination, int error);
  void NoteProgress(size_t jobs, uint64_t bytes);
  void InterruptWrite();

  Loop& loop_;
  std::function<void(const std::string&)> on_loss_;
  std::vector<std::function<void()>> waiters_;
  size_t jobs_ = 0;
  uint64_t unwritten_ = 0;
  uint64_t given_ = 0;
  std::optional<pthread_t> thread_;
  StallWatch stall_watch_;

  std::atomic<uint64_t> written_ = 0;
  std::atomic<int> last_fd_ = -1;
  std::atomic<bool> writing_ = false;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> abandoned_ = false;
  std::mutex mutex_;
  std::condition_variable has_work_;
  Batch queue_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_OUTPUT_WRITER_H_
