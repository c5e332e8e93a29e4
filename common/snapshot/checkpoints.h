// Reading a loop's folder. Everything here blocks. A damaged checkpoint is
// DataLoss; other errors may pass, and say nothing about the checkpoint.
#ifndef COMMON_SNAPSHOT_CHECKPOINTS_H_
#define COMMON_SNAPSHOT_CHECKPOINTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/unique_fd.h"
#include "proto/snapshot.pb.h"

namespace muster {

// In a loop's folder, for all that is not a checkpoint.
inline constexpr char kOwnSubfolder[] = "/.muster";

// Empty if it cannot be read.
std::vector<std::string> NamesIn(const std::string& folder);

// "FOLDER/step-00000120"
std::string CheckpointPath(const std::string& folder, uint64_t step);

// The steps of the checkpoints that have a manifest, newest first.
std::vector<uint64_t> StepsInFolder(const std::string& folder);

// Whether there is a checkpoint of that step or a later one.
bool HasCheckpoint(const std::string& folder, uint64_t step);

// The newest checkpoint in `path`, also if it is damaged, or else `path`
// itself.
absl::StatusOr<std::string> FindCheckpoint(const std::string& path);

// Makes the folder if need be, and returns an id that tells it from other
// folders. That is empty on a file system without hard links.
absl::StatusOr<std::string> PrepareFolder(const std::string& folder);

// A manifest with some or all of the ranks.
absl::StatusOr<proto::Snapshot> ReadManifestFile(const std::string& path);

// The manifest in a checkpoint's own folder, which must have all ranks.
absl::StatusOr<proto::Snapshot> ReadManifest(const std::string& checkpoint);

// Compares the file with the part's size and digest.
absl::StatusOr<UniqueFd> OpenVerified(const std::string& checkpoint,
                                      const proto::Part& part);

// Fills in the checkpoints and the damaged ones, which it sets aside. It reads
// only their manifests.
absl::Status ListCheckpoints(const std::string& folder,
                             proto::LoopReport::Opening& opening);

// Reads each file whose first rank is `included`, and sets a damaged checkpoint
// aside.
absl::Status VerifyCheckpoint(const std::string& folder, uint64_t step,
                              absl::FunctionRef<bool(uint32_t rank)> included);

}  // namespace muster

#endif  // COMMON_SNAPSHOT_CHECKPOINTS_H_
