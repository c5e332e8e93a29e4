#include "worker/core/agent_client.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/framing.h"
#include "common/status_macros.h"
#include "worker/core/signals.h"

namespace muster::worker {
namespace {

// The agent may answer a second late; the rest is for a busy machine.
constexpr std::chrono::seconds kAgentLateness(3);

absl::Status Garbled() {
  return absl::InternalError(
      "The agent sent a message that this library cannot read. Use the muster "
      "binary and library of one installation.");
}

}  // namespace

AgentClient::AgentClient(UniqueFd socket, Failure& failure)
    : socket_(std::move(socket)), failure_(failure) {
  const AllSignalsBlocked blocked;
  reader_ = std::thread([this] {
    failure_.Set(ReadReplies());
    const std::lock_guard lock(mutex_);
    closed_ = true;
    changed_.notify_all();
  });
}

AgentClient::~AgentClient() {
  shutdown(socket_.get(), SHUT_RDWR);
  reader_.join();
}

absl::StatusOr<proto::WorkerReply> AgentClient::Request(
    proto::WorkerRequest request, const Call& call) {
  // A request that continues a store transfer is sent even after a failure, so
  // that its cancellation below tells the agent that the transfer is over.
  if (request.store().call() == 0) RETURN_IF_ERROR(call.failure.status());
  const Deadline& deadline = call.deadline;
  const Clock::time_point limit = deadline.time() + kAgentLateness;
  std::unique_lock lock(mutex_);
  const auto entry = awaited_.emplace(++last_id_, std::nullopt).first;
  request.set_id(entry->first);
  request.set_timeout_ms(deadline.Left().count());
  lock.unlock();

  Send(request, limit, call.failure);

  Await(call, limit, [&] { return entry->second.has_value(); });
  lock.lock();
  std::optional<proto::WorkerReply> reply = std::move(entry->second);
  awaited_.erase(entry);
  lock.unlock();

  if (!reply) {
    proto::WorkerRequest cancel;
    cancel.set_cancel(request.id());
    Send(cancel, Clock::now() + kAgentLateness, failure_);
    RETURN_IF_ERROR(call.failure.status());
    return absl::DeadlineExceededError(absl::StrFormat(
        "This node's agent did not answer in %s. Check whether it is stopped "
        "or the machine is overloaded.",
        deadline.ToString()));
  }
  if (reply->error_code() != 0) {
    return absl::Status(static_cast<absl::StatusCode>(reply->error_code()),
                        reply->error());
  }
  return *std::move(reply);
}

void AgentClient::Detach() {
  proto::WorkerRequest request;
  request.mutable_detach();
  {
    const std::lock_guard lock(mutex_);
    request.set_id(++last_id_);
  }
  Send(request, Clock::now() + kAgentLateness, failure_);
}

bool AgentClient::WaitForClose(const Call& call) {
  return Await(call, call.deadline.time(), [&] { return closed_; });
}

bool AgentClient::Await(const Call& call, Clock::time_point limit,
                        absl::FunctionRef<bool()> ready) {
  bool failed = false;
  const Failure::Listener listener(call.failure, [&](const absl::Status&) {
    const std::lock_guard lock(mutex_);
    failed = true;
    changed_.notify_all();
  });
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, limit, [&] { return failed || ready(); });
  return ready();
}

// Errors are left to the reading thread, which first reads what the agent sent
// before it closed the socket.
void AgentClient::Send(const proto::WorkerRequest& request,
                       Clock::time_point limit, const Failure& failure) {
  constexpr int kLookMs = 100;
  const std::string frame = Frame(request.SerializeAsString());
  std::unique_lock lock(send_mutex_, std::defer_lock);
  for (std::string_view rest = frame; !rest.empty();) {
    if (lock || lock.try_lock_until(std::chrono::system_clock::now() +
                                    Milliseconds(kLookMs))) {
      const ssize_t sent = send(socket_.get(), rest.data(), rest.size(),
                                MSG_NOSIGNAL | MSG_DONTWAIT);
      if (sent >= 0) {
        rest.remove_prefix(sent);
        continue;
      }
      if (errno != EAGAIN && errno != EINTR) return;
      pollfd writable = {.fd = socket_.get(), .events = POLLOUT};
      poll(&writable, 1, kLookMs);
    }
    if (!failure.status().ok())
      limit = std::min(limit, Clock::now() + kAgentLateness);
    if (Clock::now() >= limit) {
      shutdown(socket_.get(), SHUT_RDWR);  // half a frame is beyond repair
      return;
    }
  }
}

absl::Status AgentClient::ReadReplies() {
  FrameReader frames;
  std::array<char, 65536> chunk;
  while (true) {
    const auto frame = frames.Next();
    if (!frame.ok()) return Garbled();
    const std::optional<std::string>& payload = *frame;
    if (!payload) {
      const ssize_t size = recv(socket_.get(), chunk.data(), chunk.size(), 0);
      if (size < 0 && errno == EINTR) continue;
      if (size <= 0) {
        return absl::AbortedError(
            "This node's agent has gone, so the job is over. Its messages on "
            "stderr may say why.");
      }
      frames.Append(std::string_view(chunk.data(), size));
      continue;
    }
    proto::WorkerReply reply;
    if (!reply.ParseFromString(*payload)) return Garbled();
    if (reply.id() == 0 && reply.error_code() != 0) {
      failure_.Set(absl::AbortedError(reply.error()));
      continue;
    }
    const std::lock_guard lock(mutex_);
    if (const auto entry = awaited_.find(reply.id()); entry != awaited_.end()) {
      entry->second = std::move(reply);
      changed_.notify_all();
    }
  }
}

}  // namespace muster::worker
