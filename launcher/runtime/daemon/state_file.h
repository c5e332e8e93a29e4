// A standing master's state: the JobStorage of each job, in one SQLite file.
#ifndef LAUNCHER_RUNTIME_DAEMON_STATE_FILE_H_
#define LAUNCHER_RUNTIME_DAEMON_STATE_FILE_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "launcher/core/kv/job_storage.h"

struct sqlite3;
struct sqlite3_stmt;

namespace muster {

// One thread uses it at a time.
class StateFile {
 public:
  // The newest format that this build can read.
  static constexpr int kFormatVersion = 2;
  // The disk space that it reserves, so that it can go on when the disk is
  // full.
  static constexpr size_t kLogBytes = size_t{8} << 20;
  static constexpr size_t kSpareBytes = size_t{4} << 20;

  // In bytes.
  struct Space {
    size_t free = 0;     // on the disk
    size_t unswept = 0;  // deleted, but not yet free
    size_t spare = 0;    // what is left of kSpareBytes
  };

  // Makes the folder and the file if need be, both private, and locks the file.
  // One that is in use, damaged or newer is refused, and left as it is.
  static absl::StatusOr<std::unique_ptr<StateFile>> Open(
      const std::string& folder);
  StateFile(const StateFile&) = delete;
  StateFile& operator=(const StateFile&) = delete;
  ~StateFile();

  // By job. It may also find damage.
  absl::StatusOr<std::map<uint64_t, std::vector<Record>>> ReadAll();

  // Reserves kLogBytes and kSpareBytes, as far as the disk has them, and
  // releases any excess. It writes, so call it after ReadAll.
  void KeepReserves();

  // Applies all changes or none. When it returns they are on the disk. Deleting
  // needs no free space: rows that are too many for one call are hidden from
  // ReadAll, and each later call, with or without changes, sweeps some of them
  // off the disk.
  absl::Status Apply(std::span<const Change> changes);
  bool needs_sweep() const { return !tombstones_.empty(); }

  Space space() const;

  // The error for damage that the caller has found in what ReadAll returned.
  absl::Status Damaged(const std::string& detail) const;

 private:
  using Argument = std::variant<int64_t, std::string_view>;
  using OnRow = absl::FunctionRef<absl::Status(sqlite3_stmt*)>;

  struct Tombstone {
    int64_t job = 0;
    int64_t kind = 0;  // a record's, negated; or 0 for a part of a job
    std::string name;  // of the record, or of that part
  };

  struct Row {
    int64_t id = 0;
    int64_t piece = 0;
    size_t size = 0;
  };

  explicit StateFile(std::string path) : path_(std::move(path)) {}

  absl::Status Connect(int flags);
  static absl::Status Create(const std::string& path);
  absl::Status Check();
  absl::Status WriteFormatVersion();
  absl::Status TryToApply(std::span<const Change> changes);
  absl::Status ApplyOne(const Change& change);

  // In state_file_deleting.cc.
  static Tombstone TombstoneFor(const Change& change);
  absl::StatusOr<std::vector<Row>> RowsUnder(const Tombstone& tombstone);
  absl::Status Delete(const Change& change, int64_t pieces_to_come);
  absl::Status Sweep();
  bool TakeBudget(size_t bytes);
  absl::Status DeleteRow(int64_t id);
  void MarkUnswept(const Row& row);
  absl::Status ReadTombstones();

  // In state_file_space.cc.
  absl::Status SetUpSpace();
  void CountSpareRows();
  absl::StatusOr<int64_t> ContentBytes();
  bool Allocate(int64_t bytes);
  absl::Status Commit();
  void Checkpoint();
  int64_t LogEnd() const;
  void TrimLog();
  absl::Status AddSpareRows();

  absl::Status Run(const char* sql, std::initializer_list<Argument> arguments,
                   OnRow on_row);
  absl::Status Run(const char* sql,
                   std::initializer_list<Argument> arguments = {});
  absl::StatusOr<std::string> Ask(const char* sql);
  absl::StatusOr<int64_t> Number(const char* sql);
  absl::Status Execute(const std::string& script);
  static std::string BytesAt(sqlite3_stmt* row, int column);
  absl::Status LastError() const;
  absl::Status Full() const;

  const std::string path_;
  sqlite3* database_ = nullptr;
  std::map<const char*, sqlite3_stmt*> statements_;

  size_t budget_ = 0;                  // what this transaction may still delete
  std::map<int64_t, size_t> unswept_;  // sizes by rowid
  size_t unswept_bytes_ = 0;
  std::deque<int64_t> tombstones_;  // rowids, ascending

  int64_t page_bytes_ = 0;
  int64_t log_frames_ = 0;
  int64_t spare_rows_ = 0;
  bool log_is_reserved_ = false;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_DAEMON_STATE_FILE_H_
