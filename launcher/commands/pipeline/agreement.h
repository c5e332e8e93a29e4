// Lets the drivers of a pipeline agree on a value, through their job's store.
#ifndef LAUNCHER_COMMANDS_PIPELINE_AGREEMENT_H_
#define LAUNCHER_COMMANDS_PIPELINE_AGREEMENT_H_

#include <string>

#include "absl/status/statusor.h"
#include "common/key_client.h"

namespace muster::pipeline {

// All nodes must make the same calls, in the same order.
class Agreement {
 public:
  Agreement(KeyClient& store, int node_rank)
      : store_(store), tidies_up_(node_rank == 0) {}

  absl::Status AwaitAll();

  // Waits for all, and returns the offer that sorts last. A node with nothing
  // to say offers the empty text.
  absl::StatusOr<std::string> Best(const std::string& offer);

 private:
  absl::Status Raise(const proto::StoreRequest& key, const std::string& offer);

  KeyClient& store_;
  const bool tidies_up_;
  int round_ = 0;
};

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_AGREEMENT_H_
