#ifndef LAUNCHER_COMMANDS_KV_KV_GUEST_H_
#define LAUNCHER_COMMANDS_KV_KV_GUEST_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/environment.h"
#include "common/framing.h"
#include "common/key_client.h"
#include "common/unique_fd.h"

namespace muster {

namespace proto {
class WorkerReply;
class WorkerRequest;
}  // namespace proto

// A blocking connection to the agent of the worker that this process belongs
// to. It holds its locks until it is destroyed.
class KvGuest : public KeyClient {
 public:
  explicit KvGuest(absl::Duration timeout) : timeout_(timeout) {}

  absl::Status Connect(const Environment& environment);
  // Starts the timeout anew for the calls that follow.
  void StartClock();

 private:
  absl::StatusOr<proto::StoreReply> Ask(proto::StoreRequest request) override;
  bool DeadlinePassed() const override;

  absl::StatusOr<proto::WorkerReply> Request(proto::WorkerRequest request);
  absl::StatusOr<std::string> Receive();
  // Makes the next blocking call on the socket end in time.
  void Limit(int option) const;
  absl::Status Lost(int error) const;

  const absl::Duration timeout_;
  absl::Time deadline_;
  UniqueFd socket_;
  FrameReader frames_;
  uint64_t last_id_ = 0;
};

}  // namespace muster

#endif  // LAUNCHER_COMMANDS_KV_KV_GUEST_H_
