// A checkpoint's manifest.json, which docs/reference/checkpoints.md describes.
#ifndef COMMON_SNAPSHOT_MANIFEST_H_
#define COMMON_SNAPSHOT_MANIFEST_H_

#include <string>

#include "absl/status/statusor.h"
#include "proto/snapshot.pb.h"

namespace muster {

inline constexpr char kManifestName[] = "manifest.json";

// "shared-1a2b3c4d5e6f7a8b.safetensors"
std::string FileNameOf(const proto::Part& part);
bool IsFileNameOfPart(const std::string& name);

// The snapshot may have only some of its ranks, in ascending order.
std::string ManifestText(const proto::Snapshot& snapshot);

// The result has run 0. Returns FailedPrecondition for a newer format, and
// DataLoss for other faults, with a message that can follow the file's name.
absl::StatusOr<proto::Snapshot> ParseManifest(const std::string& text);

}  // namespace muster

#endif  // COMMON_SNAPSHOT_MANIFEST_H_
