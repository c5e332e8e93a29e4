// Format 1. A record is one row for its head, as piece 0, and one for each
// piece of its body. proto/state.proto and launcher/core/kv/job_storage.h say
// what the heads hold. Format 2 adds tombstones, and a file has it only while
// it has any.
#include "launcher/runtime/daemon/state_file.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <unistd.h>
#include <zlib.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "common/unique_fd.h"
#include "common/version.h"
#include "launcher/base/files.h"

namespace muster {
namespace {

constexpr int kApplicationId = 0x6d757374;  // "must"
constexpr int64_t kNoBody = -1;
// How much one transaction deletes. It tries with less if that does not fit.
constexpr std::array<size_t, 3> kBudgets = {StateFile::kLogBytes / 4,
                                            StateFile::kLogBytes / 32, 1};

constexpr char kSchema[] = R"(
  CREATE TABLE records (
    job INTEGER NOT NULL,
    kind INTEGER NOT NULL,
    name BLOB NOT NULL,
    piece INTEGER NOT NULL,
    lasting INTEGER NOT NULL,
    body_size INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (job, kind, name, piece)))";

// SQLite checks its own structure, but not the bytes that it holds.
int64_t Checksum(std::string_view data) {
  return static_cast<int64_t>(
      crc32_z(0, reinterpret_cast<const Bytef*>(data.data()), data.size()));
}

bool HasLog(const std::string& path) {
  return access((path + "-wal").c_str(), F_OK) == 0;
}

absl::Status CannotUse(const std::string& path, const std::string& reason) {
  return absl::UnavailableError(absl::StrFormat(
      "cannot use %s: %s. Check its disk and permissions, or give another "
      "--state-dir.",
      path, reason));
}

}  // namespace

absl::StatusOr<std::unique_ptr<StateFile>> StateFile::Open(
    const std::string& folder) {
  std::error_code error = MakePrivateFolder(folder, {"state.db"});
  if (error) return CannotUse(folder, error.message());
  // Absolute, or SQLite could take it for a URI.
  const std::string path =
      std::filesystem::absolute(folder, error) / "state.db";
  if (access(path.c_str(), F_OK) != 0) RETURN_IF_ERROR(Create(path));
  // A restored copy may be open to others, and the log gets the file's mode.
  MakePrivate(path);
  MakePrivate(path + "-wal");

  std::unique_ptr<StateFile> file(new StateFile(path));
  // SQLite would take an empty file for a new database, and delete its log.
  if (std::filesystem::is_empty(path, error)) {
    return file->Damaged("it is empty");
  }
  RETURN_IF_ERROR(file->Connect(SQLITE_OPEN_READWRITE));
  RETURN_IF_ERROR(file->Check());
  RETURN_IF_ERROR(file->SetUpSpace());
  RETURN_IF_ERROR(file->ReadTombstones());
  return file;
}

StateFile::~StateFile() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
  sqlite3_close(database_);
}

absl::Status StateFile::Connect(int flags) {
  if (sqlite3_open_v2(path_.c_str(), &database_, flags, nullptr) != SQLITE_OK) {
    return LastError();
  }
  // No checkpoint on close: a file that we refuse must be left as it is.
  if (HasLog(path_)) {
    sqlite3_db_config(database_, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  }
  return Run("PRAGMA locking_mode = EXCLUSIVE");
}

// Builds it under another name, so that the file never exists half made.
absl::Status StateFile::Create(const std::string& path) {
  std::string draft = path + ".new-XXXXXX";
  if (!UniqueFd(mkostemp(draft.data(), O_CLOEXEC)).valid()) {
    return CannotUse(path, ErrorText(errno));
  }
  const absl::Cleanup remove = [&] { unlink(draft.c_str()); };
  {
    StateFile file(draft);
    RETURN_IF_ERROR(file.Connect(SQLITE_OPEN_READWRITE));
    const std::string script = absl::StrFormat(
        "PRAGMA auto_vacuum = FULL; PRAGMA application_id = %d; PRAGMA "
        "user_version = 1; %s; PRAGMA journal_mode = WAL;",
        kApplicationId, kSchema);
    RETURN_IF_ERROR(file.Execute(script));
  }
  // A log that has lost its file must not be applied to the new one.
  if (HasLog(path) && access(path.c_str(), F_OK) != 0) {
    return StateFile(path).Damaged("it is missing, but its log is there");
  }
  if (link(draft.c_str(), path.c_str()) != 0 && errno != EEXIST) {
    return CannotUse(path, ErrorText(errno));
  }
  return absl::OkStatus();
}

absl::Status StateFile::Check() {
  ASSIGN_OR_RETURN(const int64_t owner, Number("PRAGMA application_id"));
  if (owner != kApplicationId) return Damaged("it is not muster's");
  ASSIGN_OR_RETURN(const int64_t version, Number("PRAGMA user_version"));
  if (version < 1) return Damaged("it has no format version");
  if (version > kFormatVersion) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s has format %d, but muster %s knows only up to %d. It is left as it "
        "is. Run the newer muster that wrote it, or give another --state-dir.",
        path_, version, kVersion, kFormatVersion));
  }
  ASSIGN_OR_RETURN(const std::string finding, Ask("PRAGMA integrity_check(1)"));
  if (finding != "ok") return Damaged(finding.substr(finding.rfind('\n') + 1));
  RETURN_IF_ERROR(Run("PRAGMA synchronous = FULL"));
  // Takes the lock, which is then kept.
  RETURN_IF_ERROR(Run("BEGIN EXCLUSIVE"));
  return Run("COMMIT");
}

absl::StatusOr<std::map<uint64_t, std::vector<Record>>> StateFile::ReadAll() {
  std::map<uint64_t, std::vector<Record>> jobs;
  std::shared_ptr<Value> body;  // of the last record
  const auto on_row = [&](sqlite3_stmt* row) {
    const auto number = [&](int i) { return sqlite3_column_int64(row, i); };
    if (number(1) <= 0 || unswept_.contains(number(8))) return absl::OkStatus();
    std::string data = BytesAt(row, 7);
    if (Checksum(data) != number(6)) return Damaged("a checksum is wrong");
    if (number(3) > 0) {
      const bool fits = body != nullptr && body->Append(std::move(data));
      return fits ? absl::OkStatus() : Damaged("a value has a stray piece");
    }
    if (body != nullptr && !body->complete()) {
      return Damaged("a value lacks a piece");
    }
    body = number(5) == kNoBody ? nullptr : std::make_shared<Value>(number(5));
    jobs[number(0)].push_back({.kind = static_cast<Record::Kind>(number(1)),
                               .name = BytesAt(row, 2),
                               .head = std::move(data),
                               .body = body,
                               .lasting = number(4) != 0});
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(
      Run("SELECT job, kind, name, piece, lasting, body_size, checksum, data, "
          "rowid "
          "FROM records ORDER BY job, kind, name, piece",
          {}, on_row));
  if (body != nullptr && !body->complete()) {
    return Damaged("a value lacks a piece");
  }
  return jobs;
}

absl::Status StateFile::Apply(std::span<const Change> changes) {
  absl::Status status;
  for (const size_t budget : kBudgets) {
    budget_ = budget;
    status = TryToApply(changes);
    if (status.ok()) break;
    Run("ROLLBACK").IgnoreError();
    if (!absl::IsResourceExhausted(status)) return status;
    CountSpareRows();
    RETURN_IF_ERROR(ReadTombstones());
    TrimLog();
    Checkpoint();
  }
  if (status.ok()) KeepReserves();
  return status;
}

absl::Status StateFile::TryToApply(std::span<const Change> changes) {
  const bool had_tombstones = needs_sweep();
  RETURN_IF_ERROR(Run("BEGIN"));
  for (const Change& change : changes) RETURN_IF_ERROR(ApplyOne(change));
  RETURN_IF_ERROR(Sweep());
  if (needs_sweep() != had_tombstones) RETURN_IF_ERROR(WriteFormatVersion());
  return Commit();
}

absl::Status StateFile::WriteFormatVersion() {
  return Execute(absl::StrCat("PRAGMA user_version = ", needs_sweep() ? 2 : 1));
}

absl::Status StateFile::ApplyOne(const Change& change) {
  if (change.kind != Change::Kind::kWrite) return Delete(change, 0);
  const Record& record = change.record;
  RETURN_IF_ERROR(Delete(
      change, 1 + (record.body ? std::ssize(record.body->pieces()) : 0)));

  const auto job = static_cast<int64_t>(change.job);
  const auto kind = static_cast<int64_t>(record.kind);
  const int64_t size =
      record.body ? static_cast<int64_t>(record.body->size()) : kNoBody;
  int64_t piece = 0;
  const auto insert = [&](std::string_view data) {
    return Run("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
               {job, kind, record.name, piece++, int64_t{record.lasting}, size,
                Checksum(data), data});
  };
  RETURN_IF_ERROR(insert(record.head));
  if (record.body == nullptr) return absl::OkStatus();
  for (const std::string& data : record.body->pieces()) {
    RETURN_IF_ERROR(insert(data));
  }
  return absl::OkStatus();
}

absl::Status StateFile::Run(const char* sql,
                            std::initializer_list<Argument> arguments,
                            OnRow on_row) {
  sqlite3_stmt*& statement = statements_[sql];
  if (statement == nullptr && sqlite3_prepare_v2(database_, sql, -1, &statement,
                                                 nullptr) != SQLITE_OK) {
    return LastError();
  }
  const absl::Cleanup reset = [&] { sqlite3_reset(statement); };
  int index = 0;
  for (const Argument& argument : arguments) {
    if (const auto* bytes = std::get_if<std::string_view>(&argument)) {
      sqlite3_bind_blob64(statement, ++index, bytes->data(), bytes->size(),
                          SQLITE_STATIC);
    } else {
      sqlite3_bind_int64(statement, ++index, std::get<int64_t>(argument));
    }
  }
  int step = 0;
  while ((step = sqlite3_step(statement)) == SQLITE_ROW) {
    RETURN_IF_ERROR(on_row(statement));
  }
  return step == SQLITE_DONE ? absl::OkStatus() : LastError();
}

absl::Status StateFile::Run(const char* sql,
                            std::initializer_list<Argument> arguments) {
  return Run(sql, arguments, [](sqlite3_stmt*) { return absl::OkStatus(); });
}

absl::StatusOr<std::string> StateFile::Ask(const char* sql) {
  std::string answer;
  RETURN_IF_ERROR(Run(sql, {}, [&](sqlite3_stmt* row) {
    answer = BytesAt(row, 0);
    return absl::OkStatus();
  }));
  return answer;
}

absl::StatusOr<int64_t> StateFile::Number(const char* sql) {
  int64_t answer = 0;
  RETURN_IF_ERROR(Run(sql, {}, [&](sqlite3_stmt* row) {
    answer = sqlite3_column_int64(row, 0);
    return absl::OkStatus();
  }));
  return answer;
}

absl::Status StateFile::Execute(const std::string& script) {
  const int result =
      sqlite3_exec(database_, script.c_str(), nullptr, nullptr, nullptr);
  return result == SQLITE_OK ? absl::OkStatus() : LastError();
}

std::string StateFile::BytesAt(sqlite3_stmt* row, int column) {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(row, column));
  return data == nullptr ? ""
                         : std::string(data, sqlite3_column_bytes(row, column));
}

absl::Status StateFile::Full() const {
  return absl::ResourceExhaustedError(absl::StrFormat(
      "cannot write %s: its disk is full. Free some room, or give another "
      "--state-dir.",
      path_));
}

absl::Status StateFile::LastError() const {
  const std::string reason = sqlite3_errmsg(database_);
  switch (sqlite3_errcode(database_)) {
    case SQLITE_BUSY:
      return absl::UnavailableError(absl::StrFormat(
          "another master is using %s. Stop it, or give another --state-dir.",
          path_));
    case SQLITE_FULL:
      return Full();
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
    case SQLITE_ERROR:  // such as a missing table
      return Damaged(reason);
    default:
      return CannotUse(path_, reason);
  }
}

absl::Status StateFile::Damaged(const std::string& detail) const {
  return absl::DataLossError(absl::StrFormat(
      "%s is damaged (%s). It is left as it is. Restore a copy, or move the "
      "folder aside to start without its jobs.",
      path_, detail));
}

}  // namespace muster
