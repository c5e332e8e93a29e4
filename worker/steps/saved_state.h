#ifndef WORKER_STEPS_SAVED_STATE_H_
#define WORKER_STEPS_SAVED_STATE_H_

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"
#include "proto/snapshot.pb.h"
#include "worker/steps/mapping.h"

namespace muster::worker {

// The state that a loop resumes from, or a checkpoint that is read without one.
class SavedState {
 public:
  using Opener = std::function<absl::StatusOr<UniqueFd>(const proto::Part&)>;

  SavedState(proto::Snapshot snapshot, Opener open)
      : snapshot_(std::move(snapshot)), open_(std::move(open)) {}

  // `path` is a checkpoint's own folder, or for the newest, a loop's.
  static absl::StatusOr<std::unique_ptr<SavedState>> Open(
      const std::string& path);

  const proto::Snapshot& snapshot() const { return snapshot_; }
  // Whether a job of that size can resume from it.
  absl::Status CheckFits(uint32_t world_size) const;
  // Valid for as long as this is.
  absl::StatusOr<std::span<const std::byte>> Read(int rank,
                                                  const std::string& name);

 private:
  const proto::Snapshot snapshot_;
  const Opener open_;
  Mappings mappings_{PROT_READ, std::numeric_limits<size_t>::max()};
  std::map<std::string, std::span<const std::byte>> by_digest_;
};

}  // namespace muster::worker

#endif  // WORKER_STEPS_SAVED_STATE_H_
