#ifndef LAUNCHER_RUNTIME_OUTPUT_BACKLOG_H_
#define LAUNCHER_RUNTIME_OUTPUT_BACKLOG_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/time/time.h"

namespace muster {

// One stream of one worker as `muster logs` finds it: its end in memory, and
// all of it in a log file, if it has one. Offsets count from its first byte.
class Backlog {
 public:
  static constexpr size_t kKeptBytes = 64 << 10;

  explicit Backlog(std::string file) : file_(std::move(file)) {}

  void Append(std::string_view bytes, absl::Time now);
  // `on_growth` is called from within each Append, and may read the backlog.
  void Watch(std::function<void()> on_growth) {
    on_growth_ = std::move(on_growth);
  }

  const std::string& file() const { return file_; }
  uint64_t size() const { return size_; }
  absl::Time last_growth() const { return last_growth_; }

  uint64_t first_kept() const { return size_ - ring_.size(); }
  // `from` must lie between first_kept() and size().
  std::string Read(uint64_t from, size_t max_bytes) const;

 private:
  const std::string file_;
  std::string ring_;  // has the byte of each offset at offset % kKeptBytes
  uint64_t size_ = 0;
  absl::Time last_growth_ = absl::InfinitePast();
  std::function<void()> on_growth_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_OUTPUT_BACKLOG_H_
