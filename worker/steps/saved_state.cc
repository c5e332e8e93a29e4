#include "worker/steps/saved_state.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/snapshot/checkpoints.h"
#include "common/snapshot/rules.h"
#include "common/status_macros.h"

namespace muster::worker {
namespace {

template <typename T>
absl::StatusOr<T> WithRemedy(absl::StatusOr<T> result) {
  if (!absl::IsDataLoss(result.status())) return result;
  return absl::DataLossError(
      absl::StrCat(result.status().message(),
                   " That checkpoint is damaged, so use an earlier one."));
}

}  // namespace

absl::StatusOr<std::unique_ptr<SavedState>> SavedState::Open(
    const std::string& path) {
  ASSIGN_OR_RETURN(const std::string checkpoint, FindCheckpoint(path));
  ASSIGN_OR_RETURN(proto::Snapshot manifest,
                   WithRemedy(ReadManifest(checkpoint)));
  return std::make_unique<SavedState>(
      std::move(manifest), [checkpoint](const proto::Part& part) {
        return WithRemedy(OpenVerified(checkpoint, part));
      });
}

absl::Status SavedState::CheckFits(uint32_t world_size) const {
  if (world_size == snapshot_.world_size()) return absl::OkStatus();
  const auto shared = [](const proto::RankState& state) {
    const proto::Part* part = FindPart(state, kSharedPart);
    return part != nullptr ? part->digest() : "";
  };
  for (const proto::RankState& state : snapshot_.ranks()) {
    if (shared(state) == shared(snapshot_.ranks(0))) continue;
    return absl::FailedPreconditionError(absl::StrFormat(
        "Step %d was saved by %d ranks, and this job has %d. Ranks 0 and %d "
        "had different parameters or shared buffers, which muster cannot "
        "redistribute. Run it with %d ranks, or use another folder.",
        snapshot_.id().step(), snapshot_.world_size(), world_size, state.rank(),
        snapshot_.world_size()));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::span<const std::byte>> SavedState::Read(
    int rank, const std::string& name) {
  const auto state =
      std::ranges::find(snapshot_.ranks(), rank, &proto::RankState::rank);
  if (state == snapshot_.ranks().end()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "The state of rank %d is not here. Step %d was saved by ranks 0 to %d.",
        rank, snapshot_.id().step(), snapshot_.world_size() - 1));
  }
  const proto::Part* part = FindPart(*state, name);
  if (part == nullptr) {
    return absl::NotFoundError(
        absl::StrFormat("Rank %d saved no part '%s'.", rank, name));
  }
  std::span<const std::byte>& bytes = by_digest_[part->digest()];
  if (bytes.empty()) {
    ASSIGN_OR_RETURN(const UniqueFd file, open_(*part));
    ASSIGN_OR_RETURN(const auto whole, mappings_.Map(file.get()));
    bytes = whole.first(std::min<size_t>(whole.size(), part->size()));
  }
  return bytes;
}

}  // namespace muster::worker
