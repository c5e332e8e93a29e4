#include "launcher/commands/pipeline/agreement.h"

#include <optional>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"

namespace muster::pipeline {
namespace {

using proto::StoreRequest;

StoreRequest KeyOf(int round) {
  StoreRequest key;
  key.set_name(absl::StrCat("pipeline/", round));
  return key;
}

}  // namespace

absl::Status Agreement::AwaitAll() {
  RETURN_IF_ERROR(store_.Do(StoreRequest::BARRIER, KeyOf(round_)).status());
  // Every node has reached this barrier, so it has read the previous round's
  // key.
  if (tidies_up_) {
    // The job may be ending already, if this round was its last.
    store_.Do(StoreRequest::DELETE, KeyOf(round_ - 1)).IgnoreError();
  }
  ++round_;
  return absl::OkStatus();
}

absl::StatusOr<std::string> Agreement::Best(const std::string& offer) {
  const StoreRequest key = KeyOf(round_);
  if (!offer.empty()) RETURN_IF_ERROR(Raise(key, offer));
  RETURN_IF_ERROR(AwaitAll());
  absl::StatusOr<std::string> best = store_.Get(key);
  return absl::IsNotFound(best.status()) ? std::string() : best;
}

absl::Status Agreement::Raise(const StoreRequest& key,
                              const std::string& offer) {
  std::optional<std::string> seen;
  while (!seen || *seen < offer) {
    ASSIGN_OR_RETURN(const bool was_set,
                     store_.CompareAndSet(key, seen, offer));
    if (was_set) break;
    ASSIGN_OR_RETURN(seen, store_.Get(key));
  }
  return absl::OkStatus();
}

}  // namespace muster::pipeline
