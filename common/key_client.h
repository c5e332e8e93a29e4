// The client's side of proto/store.proto, for the library and for `muster kv`.
#ifndef COMMON_KEY_CLIENT_H_
#define COMMON_KEY_CLIENT_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "proto/store.pb.h"

namespace muster {

// Makes the requests of one call. Each method takes a request that has the key,
// and `for_job`, `wait` and the like where they apply.
class KeyClient {
 public:
  // Is given the value's size, and then each piece with its offset; an empty
  // value is one empty piece.
  using Sink = absl::FunctionRef<absl::Status(size_t size, size_t offset,
                                              std::string_view piece)>;

  virtual ~KeyClient() = default;

  // For an operation that takes one request.
  absl::StatusOr<proto::StoreReply> Do(proto::StoreRequest::Operation operation,
                                       proto::StoreRequest key);

  // False if `key` has an `if_version` that did not hold.
  absl::StatusOr<bool> Set(proto::StoreRequest key, std::string_view value);
  // AlreadyExists if the key does.
  absl::Status Create(proto::StoreRequest key, std::string_view value);
  // With nothing `expected`, the key must not exist.
  absl::StatusOr<bool> CompareAndSet(proto::StoreRequest key,
                                     std::optional<std::string_view> expected,
                                     std::string_view value);

  absl::Status Get(const proto::StoreRequest& key, Sink sink);
  absl::StatusOr<std::string> Get(const proto::StoreRequest& key);

  absl::StatusOr<std::vector<std::string>> List(proto::StoreRequest prefix);
  absl::StatusOr<size_t> DeletePrefix(proto::StoreRequest prefix);

 private:
  // Returns the agent's reply. A request that is given up must be cancelled.
  virtual absl::StatusOr<proto::StoreReply> Ask(
      proto::StoreRequest request) = 0;
  virtual bool DeadlinePassed() const = 0;

  absl::Status Read(proto::StoreReply reply, Sink sink);
  // The key's version if it has this value, and otherwise 0.
  absl::StatusOr<uint64_t> VersionWith(proto::StoreRequest key,
                                       std::string_view value);
};

}  // namespace muster

#endif  // COMMON_KEY_CLIENT_H_
