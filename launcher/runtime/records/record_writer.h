#ifndef LAUNCHER_RUNTIME_RECORDS_RECORD_WRITER_H_
#define LAUNCHER_RUNTIME_RECORDS_RECORD_WRITER_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "absl/time/time.h"
#include "launcher/base/event/loop.h"
#include "proto/record.pb.h"

namespace muster {

// The first argument with which muster starts itself to write one record.
inline constexpr char kWriteRecordCommand[] = "write-record";
[[noreturn]] void RunWriteRecord(std::span<const std::string> arguments);

// Saves the versions of one node's record, and never blocks. Each is written by
// a process of its own: a thread that is stuck in a file system would keep this
// process from exiting. Must live for as long as the loop runs.
class RecordWriter {
 public:
  // `warn` is called at most once. With an empty `folder`, nothing is saved.
  RecordWriter(Loop& loop, std::string folder,
               std::function<void(const std::string&)> warn);

  // While the disk is busy with an earlier version, it keeps only the latest,
  // unless that is the last.
  void Write(const proto::JobRecord& record);
  // Calls back when all is written, or after a few seconds; sooner if the
  // folder is known to hang. What is then still under way may yet end by
  // itself.
  void Finish(std::function<void()> done);

 private:
  void Spawn(std::string bytes, bool is_last);
  void OnWritten(int error);
  absl::Time FinishTime() const;

  Loop& loop_;
  const std::string folder_;
  std::function<void(const std::string&)> warn_;
  uint64_t writer_ = 0;
  uint64_t run_ = 0;  // of the last version, if that had a generation
  uint64_t serial_ = 0;
  uint64_t ended_serial_ = 0;

  int under_way_ = 0;
  absl::Time spawned_at_;
  absl::Time unanswered_since_ = absl::InfiniteFuture();
  std::optional<std::string> pending_;
  std::function<void()> on_finished_;
  Timer finish_timer_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_RECORDS_RECORD_WRITER_H_
