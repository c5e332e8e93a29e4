// One node's --state-dir. Other nodes of the run may have the same folder.
#ifndef LAUNCHER_COMMANDS_PIPELINE_STATE_FOLDER_H_
#define LAUNCHER_COMMANDS_PIPELINE_STATE_FOLDER_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"
#include "launcher/commands/pipeline/record.h"
#include "launcher/commands/pipeline/step.h"

namespace muster::pipeline {

// With an empty path, it has no record and keeps none.
class StateFolder {
 public:
  explicit StateFolder(std::string path) : path_(std::move(path)) {}

  // Makes the folder private, and keeps it from any other run for as long as
  // this process or a fork of it lives. Returns AlreadyExists if another has
  // it, and Unimplemented if the file system has no locks: it can be used all
  // the same.
  absl::Status Claim(uint64_t run);

  // Whether processes of a step are left from a run that was killed.
  bool HasLeftovers() const;

  // Changes nothing, and needs no claim. Refuses a damaged or newer record.
  absl::StatusOr<Records> Load(const std::vector<Step>& steps) const;

  // Removes what a killed run was writing. No node may be saving.
  void Tidy() const;

  absl::Status Save(const Record& record) const;
  absl::Status Forget(const std::string& step) const;

 private:
  std::string FileOf(const std::string& step) const;
  bool OthersHold(int64_t range) const;

  const std::string path_;
  UniqueFd lock_;
  int64_t slot_ = 0;
};

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_STATE_FOLDER_H_
