// What clients, agents and the master all know of the job's store.
#ifndef COMMON_STORE_RULES_H_
#define COMMON_STORE_RULES_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "proto/store.pb.h"

namespace muster {

inline constexpr size_t kMaxStoreNameBytes = 1024;
inline constexpr size_t kMaxValueBytes = size_t{1} << 30;

// Both are part of the protocol.
inline constexpr size_t kInlineBytes = 1024;
inline constexpr size_t kPieceBytes = size_t{256} << 10;

// Checks names and sizes, and so all that does not depend on the store's state.
absl::Status CheckStoreRequest(const proto::StoreRequest& request);

// "key 'lr'", "entry 'ppo' of category 'policies'"
std::string DescribeKey(std::string_view category, std::string_view name);

// The result of an ADD request on a key that holds `text`.
absl::StatusOr<int64_t> SumFor(const proto::StoreRequest& request,
                               std::string_view text);

absl::Status NoSuchKey(std::string_view category, std::string_view name);

}  // namespace muster

#endif  // COMMON_STORE_RULES_H_
