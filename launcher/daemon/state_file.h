// A standing master's state: its jobs' ledgers, in one SQLite file.
#ifndef LAUNCHER_DAEMON_STATE_FILE_H_
#define LAUNCHER_DAEMON_STATE_FILE_H_

#include <cstdint>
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
#include "launcher/keys/ledger.h"

struct sqlite3;
struct sqlite3_stmt;

namespace muster {

struct Change {
  enum class Kind { kWrite, kErase, kEndGeneration, kForgetJob };

  Kind kind = Kind::kWrite;
  uint64_t job = 0;
  Record record;
};

// One thread uses it at a time.
class StateFile {
 public:
  static constexpr int kFormatVersion = 1;

  // Makes the folder and the file if need be, and locks the file. One that is
  // in use, damaged or newer is refused, and left as it is.
  static absl::StatusOr<std::unique_ptr<StateFile>> Open(
      const std::string& folder);
  StateFile(const StateFile&) = delete;
  StateFile& operator=(const StateFile&) = delete;
  ~StateFile();

  // By job. It may also find damage.
  absl::StatusOr<std::map<uint64_t, std::vector<Record>>> ReadAll();

  // All or none. When it returns they are on the disk.
  absl::Status Apply(std::span<const Change> changes);

  // The refusal for damage that a reader of the records has found.
  absl::Status Damaged(const std::string& detail) const;

  const std::string& path() const { return path_; }

 private:
  using Argument = std::variant<int64_t, std::string_view>;
  using OnRow = absl::FunctionRef<absl::Status(sqlite3_stmt*)>;

  explicit StateFile(std::string path) : path_(std::move(path)) {}

  absl::Status Connect(int flags);
  static absl::Status Create(const std::string& path);
  absl::Status Check();
  absl::Status Apply(const Change& change);

  absl::Status Run(const char* sql, std::initializer_list<Argument> arguments,
                   OnRow on_row);
  absl::Status Run(const char* sql,
                   std::initializer_list<Argument> arguments = {});
  absl::StatusOr<std::string> Ask(const char* sql);
  absl::Status LastError() const;

  const std::string path_;
  sqlite3* database_ = nullptr;
  std::map<const char*, sqlite3_stmt*> statements_;
};

}  // namespace muster

#endif  // LAUNCHER_DAEMON_STATE_FILE_H_
