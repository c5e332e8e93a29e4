// The state file reserves disk space, so that deletions and the jobs' own state
// can still be written when something else has filled the disk: kLogBytes in
// its log, and kSpareBytes in the table `spare`, whose rows are deleted as real
// ones need the space.
#include <fcntl.h>
#include <sqlite3.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "common/status_macros.h"
#include "common/unique_fd.h"
#include "launcher/runtime/daemon/state_file.h"

namespace muster {
namespace {

constexpr int64_t kSpareRowBytes = 128 << 10;
constexpr int64_t kSpareRows = StateFile::kSpareBytes / kSpareRowBytes;
// A file that is this much longer than its content is truncated at once.
constexpr int64_t kMostExcessBytes = 1 << 20;
// From https://sqlite.org/fileformat.html#the_write_ahead_log
constexpr int64_t kLogHeaderBytes = 32;
constexpr int64_t kFrameHeaderBytes = 24;

int64_t SizeOf(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? status.st_size : 0;
}

}  // namespace

StateFile::Space StateFile::space() const {
  struct statvfs disk{};
  // Some file systems do not report their free space.
  const bool known = statvfs(path_.c_str(), &disk) == 0;
  return {.free = known ? disk.f_bavail * disk.f_frsize : SIZE_MAX / 2,
          .unswept = unswept_bytes_,
          .spare = static_cast<size_t>(spare_rows_ * kSpareRowBytes)};
}

absl::Status StateFile::SetUpSpace() {
  ASSIGN_OR_RETURN(page_bytes_, Number("PRAGMA page_size"));
  // Without a chunk size, SQLite ignores the size hints of Allocate.
  int chunk = static_cast<int>(page_bytes_);
  sqlite3_file_control(database_, "main", SQLITE_FCNTL_CHUNK_SIZE, &chunk);
  // This replaces SQLite's own checkpoints.
  sqlite3_wal_hook(
      database_,
      [](void* self, sqlite3*, const char*, int frames) {
        static_cast<StateFile*>(self)->log_frames_ = frames;
        return SQLITE_OK;
      },
      this);
  CountSpareRows();
  // Some builds would write zeros over each freed page, through the log. Those
  // pages are overwritten or cut off in any case.
  return Run("PRAGMA secure_delete = FAST");
}

// A file may not have the table yet.
void StateFile::CountSpareRows() {
  spare_rows_ = Number("SELECT count(*) FROM spare").value_or(0);
}

absl::StatusOr<int64_t> StateFile::ContentBytes() {
  ASSIGN_OR_RETURN(const int64_t pages, Number("PRAGMA page_count"));
  ASSIGN_OR_RETURN(const int64_t unused, Number("PRAGMA freelist_count"));
  return (pages - unused) * page_bytes_;
}

bool StateFile::Allocate(int64_t bytes) {
  sqlite3_int64 size = bytes;
  return sqlite3_file_control(database_, "main", SQLITE_FCNTL_SIZE_HINT,
                              &size) == SQLITE_OK;
}

// Allocates the file's space before the commit. A log that cannot be
// checkpointed into the file could not be reused, and nothing could be deleted.
absl::Status StateFile::Commit() {
  ASSIGN_OR_RETURN(int64_t content, ContentBytes());
  while (!Allocate(content)) {
    if (spare_rows_ == 0) {
      // The log's space is the last reserve, but a large value may not use it.
      if (content - SizeOf(path_) < int64_t{kLogBytes}) break;
      return Full();
    }
    RETURN_IF_ERROR(
        Run("DELETE FROM spare WHERE rowid = (SELECT max(rowid) FROM spare)"));
    --spare_rows_;
    ASSIGN_OR_RETURN(content, ContentBytes());
  }
  RETURN_IF_ERROR(Run("COMMIT"));
  if (LogEnd() >= int64_t{kLogBytes / 2} ||
      SizeOf(path_) - content >= kMostExcessBytes) {
    Checkpoint();
  }
  return absl::OkStatus();
}

// If it fails, the log keeps what it has.
void StateFile::Checkpoint() { sqlite3_wal_checkpoint(database_, "main"); }

int64_t StateFile::LogEnd() const {
  return kLogHeaderBytes + log_frames_ * (kFrameHeaderBytes + page_bytes_);
}

// A large value leaves a long log, and so does a transaction that filled the
// disk. SQLite would shorten it only after a checkpoint, which may need the
// very room that the log has taken.
void StateFile::TrimLog() {
  const std::string log = path_ + "-wal";
  for (int pass = 0; pass < 2 && SizeOf(log) > int64_t{kLogBytes}; ++pass) {
    Checkpoint();
    // A commit restarts the log if it can, and the WAL hook reports its length.
    log_frames_ = 0;
    if (!WriteFormatVersion().ok() || log_frames_ == 0) return;
    const int64_t keep = std::max<int64_t>(LogEnd(), kLogBytes);
    if (keep < SizeOf(log) && truncate(log.c_str(), keep) != 0) return;
  }
}

void StateFile::KeepReserves() {
  TrimLog();
  if (!log_is_reserved_) {
    const UniqueFd log(open((path_ + "-wal").c_str(), O_RDWR | O_CLOEXEC));
    log_is_reserved_ = posix_fallocate(log.get(), 0, kLogBytes) == 0;
  }
  if (spare_rows_ >= kSpareRows) return;
  const size_t missing = (kSpareRows - spare_rows_) * kSpareRowBytes;
  if (space().free < 2 * missing) return;
  if (!AddSpareRows().ok()) Run("ROLLBACK").IgnoreError();
  CountSpareRows();
}

absl::Status StateFile::AddSpareRows() {
  RETURN_IF_ERROR(Execute("BEGIN; CREATE TABLE IF NOT EXISTS spare (zeros)"));
  for (; spare_rows_ < kSpareRows; ++spare_rows_) {
    RETURN_IF_ERROR(
        Run("INSERT INTO spare VALUES (zeroblob(?))", {kSpareRowBytes}));
  }
  return Commit();
}

}  // namespace muster
