// The temporary folder by which `muster exec` reaches into its command. It is
// first on PATH, for a link named torchrun, and on PYTHONPATH, for the hook in
// PyTorch's launcher. It also has the flags for the jobs, and a socket.
//
// Each job connects to that socket. Every message is one byte: a signal for the
// job, or from the job its exit status.
#ifndef LAUNCHER_COMMANDS_EXEC_EXEC_FOLDER_H_
#define LAUNCHER_COMMANDS_EXEC_EXEC_FOLDER_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"

namespace muster {

class ExecFolder {
 public:
  static absl::StatusOr<ExecFolder> Create(
      const std::vector<std::string>& flags);
  // That of the `muster exec` under which this process runs, if any.
  static std::optional<ExecFolder> Find(const std::string& invoked_as);
  void Remove() const;

  absl::StatusOr<UniqueFd> Listen() const;
  absl::StatusOr<UniqueFd> Connect() const;
  absl::StatusOr<std::vector<std::string>> Flags() const;

  // Whether `program` is this folder's link.
  bool Holds(const std::string& program) const;

  // These change the variables of this process.
  void PutFirstOn(const char* variable) const;
  void LeavePaths() const;

 private:
  explicit ExecFolder(std::string path) : path_(std::move(path)) {}

  std::string path_;
};

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_EXEC_EXEC_FOLDER_H_
