#include "launcher/runtime/tcpstore/store_limits.h"

#include "absl/strings/str_format.h"

namespace muster {

absl::Status StoreLimits::CheckValueSize(size_t bytes) const {
  if (bytes <= max_value_bytes) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrFormat(
      "a value of %d bytes is over the limit of %d; raise it with "
      "--rdzv-conf store_max_value_mb=%d",
      bytes, max_value_bytes, ((bytes - 1) >> 20) + 1));
}

absl::Status Reservation::Full() const {
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the store would outgrow its limit of %d MiB; delete keys that are no "
      "longer needed, or raise it with --rdzv-conf store_max_total_mb=N",
      budget_.limit_ >> 20));
}

}  // namespace muster
