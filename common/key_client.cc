#include "common/key_client.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "common/store_rules.h"

namespace muster {
namespace {

using proto::StoreReply;
using proto::StoreRequest;

StoreRequest Step(StoreRequest::Operation operation, uint64_t call) {
  StoreRequest request;
  request.set_operation(operation);
  request.set_call(call);
  return request;
}

}  // namespace

absl::StatusOr<StoreReply> KeyClient::Do(StoreRequest::Operation operation,
                                         StoreRequest key) {
  key.set_operation(operation);
  RETURN_IF_ERROR(CheckStoreRequest(key));
  return Ask(std::move(key));
}

absl::StatusOr<bool> KeyClient::Set(StoreRequest key, std::string_view value) {
  key.set_size(value.size());
  if (value.size() <= kInlineBytes) key.set_data(std::string(value));
  ASSIGN_OR_RETURN(StoreReply reply, Do(StoreRequest::SET, std::move(key)));
  while (reply.call() != 0 && !value.empty()) {
    StoreRequest step = Step(StoreRequest::WRITE_PIECE, reply.call());
    step.set_data(std::string(value.substr(0, kPieceBytes)));
    value.remove_prefix(step.data().size());
    ASSIGN_OR_RETURN(reply, Ask(std::move(step)));
  }
  return reply.yes();
}

absl::Status KeyClient::Create(StoreRequest key, std::string_view value) {
  key.set_if_version(0);
  ASSIGN_OR_RETURN(const bool created, Set(key, value));
  if (created) return absl::OkStatus();
  return absl::AlreadyExistsError(absl::StrFormat(
      "The %s exists already.", DescribeKey(key.category(), key.name())));
}

// The client compares the values, so that the master never spends time on
// comparing large ones.
absl::StatusOr<bool> KeyClient::CompareAndSet(
    StoreRequest key, std::optional<std::string_view> expected,
    std::string_view value) {
  if (!expected) {
    key.set_if_version(0);
    return Set(std::move(key), value);
  }
  do {
    ASSIGN_OR_RETURN(const uint64_t version, VersionWith(key, *expected));
    if (version == 0) return false;
    key.set_if_version(version);
    ASSIGN_OR_RETURN(const bool was_set, Set(key, value));
    if (was_set) return true;
  } while (!DeadlinePassed());
  return absl::DeadlineExceededError(
      absl::StrFormat("Others kept writing the %s until the timeout.",
                      DescribeKey(key.category(), key.name())));
}

absl::StatusOr<uint64_t> KeyClient::VersionWith(StoreRequest key,
                                                std::string_view value) {
  key.set_if_size(value.size());
  const absl::StatusOr<StoreReply> reply =
      Do(StoreRequest::GET, std::move(key));
  if (absl::IsNotFound(reply.status())) return 0;
  RETURN_IF_ERROR(reply.status());
  if (!reply->yes()) return 0;
  bool equal = true;
  RETURN_IF_ERROR(
      Read(*reply, [&](size_t, size_t offset, std::string_view piece) {
        equal = equal && value.substr(offset, piece.size()) == piece;
        return absl::OkStatus();
      }));
  return equal ? reply->version() : 0;
}

absl::Status KeyClient::Get(const StoreRequest& key, Sink sink) {
  ASSIGN_OR_RETURN(StoreReply reply, Do(StoreRequest::GET, key));
  return Read(std::move(reply), sink);
}

absl::StatusOr<std::string> KeyClient::Get(const StoreRequest& key) {
  std::string value;
  RETURN_IF_ERROR(Get(key, [&](size_t size, size_t, std::string_view piece) {
    value.reserve(size);
    value.append(piece);
    return absl::OkStatus();
  }));
  return value;
}

absl::Status KeyClient::Read(StoreReply reply, Sink sink) {
  const size_t size = reply.size();
  for (size_t offset = 0;;) {
    const size_t end = offset + reply.data().size();
    if (end > size || (reply.call() == 0) != (end == size)) {
      return absl::InternalError("The agent sent a value of the wrong size.");
    }
    absl::Status taken = sink(size, std::exchange(offset, end), reply.data());
    if (reply.call() == 0) return taken;
    if (!taken.ok()) {
      Ask(Step(StoreRequest::ABANDON, reply.call())).IgnoreError();
      return taken;
    }
    ASSIGN_OR_RETURN(reply, Ask(Step(StoreRequest::READ_PIECE, reply.call())));
  }
}

absl::StatusOr<std::vector<std::string>> KeyClient::List(StoreRequest prefix) {
  std::vector<std::string> names;
  while (true) {
    ASSIGN_OR_RETURN(const StoreReply page, Do(StoreRequest::LIST, prefix));
    names.insert(names.end(), page.names().begin(), page.names().end());
    if (page.yes()) return names;
    prefix.set_after(page.after());
  }
}

absl::StatusOr<size_t> KeyClient::DeletePrefix(StoreRequest prefix) {
  for (size_t deleted = 0;;) {
    ASSIGN_OR_RETURN(const StoreReply page,
                     Do(StoreRequest::DELETE_PREFIX, prefix));
    deleted += page.number();
    if (page.yes()) return deleted;
    prefix.set_after(page.after());
  }
}

}  // namespace muster
