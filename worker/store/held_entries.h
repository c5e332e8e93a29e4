// The registry outside a job: entries that the process holds until init stores
// them. A forked child has its own copy.
#ifndef WORKER_STORE_HELD_ENTRIES_H_
#define WORKER_STORE_HELD_ENTRIES_H_

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "common/key_client.h"

namespace muster::worker {

class HeldEntries : public KeyClient {
 public:
  // Never destroyed.
  static HeldEntries& OfThisProcess();

  // To be held for any use, and by init until the process is in the job, so
  // that no entry comes too late.
  std::mutex& mutex() { return mutex_; }

  // Stores the entries and forgets them. Keeps them all if that fails.
  absl::Status MoveTo(KeyClient& store);

 private:
  struct Entry {
    // What MoveTo does if another rank has already stored the key.
    enum class Merge { kReplace, kYield, kAdd };

    std::string value;
    Merge merge = Merge::kReplace;
    bool for_job = false;
  };

  absl::StatusOr<proto::StoreReply> Ask(proto::StoreRequest request) override;
  bool DeadlinePassed() const override { return false; }

  proto::StoreReply Write(const proto::StoreRequest& request,
                          std::string value);
  absl::StatusOr<proto::StoreReply> Sum(const proto::StoreRequest& request);
  proto::StoreReply Page(const proto::StoreRequest& request);

  std::mutex mutex_;
  // By category and name.
  std::map<std::pair<std::string, std::string>, Entry> entries_;
  // A write whose value comes in pieces.
  proto::StoreRequest upload_;
  std::string uploaded_;
};

}  // namespace muster::worker

#endif  // WORKER_STORE_HELD_ENTRIES_H_
