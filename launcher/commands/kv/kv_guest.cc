#include "launcher/commands/kv/kv_guest.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/abstract_address.h"
#include "common/bootstrap.h"
#include "common/status_macros.h"
#include "common/version.h"
#include "launcher/base/event/loop.h"
#include "launcher/base/files.h"
#include "proto/worker.pb.h"

namespace muster {
namespace {

// The agent may answer a second late; the rest is for a busy machine.
constexpr absl::Duration kAgentLateness = absl::Seconds(3);

}  // namespace

absl::Status KvGuest::Connect(const Environment& environment) {
  const auto name = Lookup(environment, kAgentSocketVariable);
  if (!name) {
    return absl::UnavailableError(absl::StrFormat(
        "This process is in no job: %s is not set. Use `muster kv` from a "
        "worker of `muster run`.",
        kAgentSocketVariable));
  }
  const AbstractAddress address(*name);
  socket_ = UniqueFd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  StartClock();
  Limit(SO_SNDTIMEO);
  if (connect(socket_.get(), address.get(), address.size()) != 0) {
    return absl::UnavailableError(absl::StrFormat(
        "Cannot reach the agent at %s=%s: %s. Its generation must be running, "
        "and in this network namespace.",
        kAgentSocketVariable, *name, ErrorText(errno)));
  }
  proto::WorkerRequest request;
  proto::WorkerRequest::Attach& attach = *request.mutable_attach();
  attach.set_protocol(kProtocolVersion);
  attach.set_version(kVersion);
  attach.set_ticket(Lookup(environment, kWorkerTicketVariable).value_or(""));
  attach.set_guest(true);
  return Request(std::move(request)).status();
}

void KvGuest::StartClock() { deadline_ = MonotonicNow() + timeout_; }

absl::StatusOr<proto::StoreReply> KvGuest::Ask(proto::StoreRequest request) {
  proto::WorkerRequest carrier;
  *carrier.mutable_store() = std::move(request);
  ASSIGN_OR_RETURN(proto::WorkerReply reply, Request(std::move(carrier)));
  return std::move(*reply.mutable_store());
}

bool KvGuest::DeadlinePassed() const { return MonotonicNow() >= deadline_; }

absl::StatusOr<proto::WorkerReply> KvGuest::Request(
    proto::WorkerRequest request) {
  request.set_id(++last_id_);
  request.set_timeout_ms(absl::ToInt64Milliseconds(
      absl::Ceil(deadline_ - MonotonicNow(), absl::Milliseconds(1))));
  const std::string frame = Frame(request.SerializeAsString());
  for (std::string_view rest = frame; !rest.empty();) {
    Limit(SO_SNDTIMEO);
    const ssize_t sent =
        send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return Lost(errno);
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  ASSIGN_OR_RETURN(const std::string payload, Receive());
  proto::WorkerReply reply;
  if (!reply.ParseFromString(payload)) return Lost(EBADMSG);
  RETURN_IF_ERROR(absl::Status(
      static_cast<absl::StatusCode>(reply.error_code()), reply.error()));
  return reply;
}

absl::StatusOr<std::string> KvGuest::Receive() {
  std::array<char, 65536> buffer;
  while (true) {
    ASSIGN_OR_RETURN(std::optional<std::string> payload, frames_.Next());
    if (payload) return *std::move(payload);
    Limit(SO_RCVTIMEO);
    const ssize_t size = recv(socket_.get(), buffer.data(), buffer.size(), 0);
    if (size > 0) {
      frames_.Append({buffer.data(), static_cast<size_t>(size)});
    } else if (size == 0 || errno != EINTR) {
      return Lost(size == 0 ? ECONNRESET : errno);
    }
  }
}

void KvGuest::Limit(int option) const {
  const timeval limit = absl::ToTimeval(
      std::max(deadline_ - MonotonicNow(), absl::ZeroDuration()) +
      kAgentLateness);
  setsockopt(socket_.get(), SOL_SOCKET, option, &limit, sizeof limit);
}

absl::Status KvGuest::Lost(int error) const {
  if (error == EAGAIN) {
    return absl::DeadlineExceededError(absl::StrFormat(
        "This node's agent did not answer in %s. Check whether it is stopped "
        "or the machine is overloaded.",
        absl::FormatDuration(timeout_)));
  }
  return absl::UnavailableError(absl::StrFormat(
      "Lost this node's agent: %s. The generation may have ended.",
      ErrorText(error)));
}

}  // namespace muster
