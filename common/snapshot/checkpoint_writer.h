// Writes a snapshot to its folder, with no messages between the writers: a
// checkpoint must get whole even after the master has gone.
//
// Each writer puts its ranks' files in .muster/draft-STEP-RUN, and then a
// manifest for each of those ranks. Whoever finds all ranks there merges the
// manifests and renames the draft to step-STEP.
#ifndef COMMON_SNAPSHOT_CHECKPOINT_WRITER_H_
#define COMMON_SNAPSHOT_CHECKPOINT_WRITER_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "proto/snapshot.pb.h"

namespace muster {

// Blocks. Returns whether the folder now has a whole checkpoint of this step or
// a later one. Checkpoints past `options.keep` go only once a new one is whole.
absl::StatusOr<bool> WriteSnapshot(
    const proto::LoopOptions& options, const proto::Snapshot& snapshot,
    absl::FunctionRef<int(const proto::Part&)> descriptor_of);

// Completes the drafts whose last writer died just before the rename.
void CompleteDrafts(const proto::LoopOptions& options);

}  // namespace muster

#endif  // COMMON_SNAPSHOT_CHECKPOINT_WRITER_H_
