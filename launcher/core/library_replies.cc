#include "launcher/core/library_replies.h"

#include "absl/strings/str_format.h"
#include "common/version.h"
#include "launcher/base/wording.h"

namespace muster {

using proto::WorkerReply;

absl::Status UnknownRequest() {
  return absl::UnimplementedError(absl::StrFormat(
      "muster %s does not know this request. Install the same version of the "
      "library and the binary.",
      kVersion));
}

absl::Status JobFailed(const std::string& reason) {
  return absl::AbortedError("The job has failed: " + reason + ".");
}

WorkerReply ErrorReply(uint64_t id, const absl::Status& status) {
  WorkerReply reply;
  reply.set_id(id);
  reply.set_error_code(static_cast<int>(status.code()));
  reply.set_error(Printable(std::string(status.message())));
  return reply;
}

absl::Status CheckVersion(const proto::WorkerRequest::Attach& attach) {
  if (attach.protocol() == kProtocolVersion) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "libmuster %s cannot work with muster %s. Install the same version of "
      "both.",
      attach.version(), kVersion));
}

WorkerReply PlacementReply(uint64_t id, const proto::Start& start,
                           uint32_t local_rank, uint32_t workers) {
  WorkerReply reply;
  reply.set_id(id);
  WorkerReply::Placement& placement = *reply.mutable_placement();
  placement.set_rank(start.first_rank() + local_rank);
  placement.set_world_size(start.world_size());
  placement.set_local_rank(local_rank);
  placement.set_local_world_size(workers);
  placement.set_generation(start.generation());
  placement.set_address(start.address());
  placement.set_device(start.first_device() + local_rank);
  return reply;
}

}  // namespace muster
