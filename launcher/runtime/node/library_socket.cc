#include "launcher/runtime/node/library_socket.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "common/bootstrap.h"
#include "common/status_macros.h"
#include "launcher/base/random_id.h"
#include "launcher/core/library_replies.h"
#include "launcher/runtime/net/local_sockets.h"

namespace muster {

LibrarySocket::LibrarySocket(Loop& loop, const proto::Start& start,
                             uint32_t workers, AgentDriver& agent)
    : loop_(loop), agent_(agent), start_(start), workers_(workers) {
  const std::string name = absl::StrFormat("muster-%016x", RandomId());
  UniqueFd socket = ListenAbstract(name);
  if (!socket.valid()) return;
  name_ = name;
  listener_.emplace(loop, std::move(socket),
                    [this](UniqueFd fd) { Accept(std::move(fd)); });
}

void LibrarySocket::Answer(uint64_t session, const proto::WorkerReply& reply) {
  if (const auto open = sessions_.find(session); open != sessions_.end()) {
    open->second.channel->Send(reply.SerializeAsString());
  }
}

void LibrarySocket::Fail(const std::string& reason) {
  if (!failure_.ok()) return;
  failure_ = JobFailed(reason);
  for (const auto& [id, session] : sessions_) {
    if (!session.attached || session.guest) continue;
    session.channel->Send(ErrorReply(0, failure_).SerializeAsString());
  }
  relay().store().FailWaits(failure_);
}

void LibrarySocket::Accept(UniqueFd connection) {
  const std::optional<ucred> peer = PeerOf(connection.get());
  if (!peer || peer->uid != geteuid()) return;
  const uint64_t id = ++last_session_;
  Session& session = sessions_[id];
  session.client = {.session = id, .pid = peer->pid};
  session.channel = std::make_unique<Channel>(
      loop_, std::move(connection),
      [this, id](const std::string& bytes) {
        proto::WorkerRequest request;
        if (!request.ParseFromString(bytes)) return Close(id);
        OnRequest(sessions_.at(id), request);
      },
      [this, id] { Close(id); });
}

void LibrarySocket::Close(uint64_t session) {
  sessions_.erase(session);
  relay().store().OnSessionClosed(session);
}

void LibrarySocket::OnRequest(Session& session,
                              const proto::WorkerRequest& request) {
  const bool guest =
      request.has_attach() ? request.attach().guest() : session.guest;
  absl::Status status = guest ? absl::OkStatus() : failure_;
  if (request.has_detach()) {
    session.attached = false;
    relay().store().OnSessionClosed(session.client.session);
    status = absl::OkStatus();
  } else if (status.ok() && request.has_attach()) {
    status = Attach(session, request.attach());
    if (status.ok()) {
      return session.channel->Send(
          PlacementReply(request.id(), start_,
                         session.client.rank - start_.first_rank(), workers_)
              .SerializeAsString());
    }
  } else if (status.ok()) {
    if (session.attached && LibraryRelay::Handles(request) &&
        !(guest && request.has_meet())) {
      return relay().OnRequest(session.client, request, MonotonicNow());
    }
    status = UnknownRequest();
  }
  session.channel->Send(ErrorReply(request.id(), status).SerializeAsString());
}

absl::Status LibrarySocket::Attach(Session& session,
                                   const proto::WorkerRequest::Attach& attach) {
  RETURN_IF_ERROR(CheckVersion(attach));
  ASSIGN_OR_RETURN(const uint32_t local_rank,
                   ParseInt(kWorkerTicketVariable, attach.ticket(), 0,
                            static_cast<int>(workers_) - 1));
  const uint32_t rank = start_.first_rank() + local_rank;
  for (const auto& [id, other] : sessions_) {
    if (attach.guest() || other.guest || !other.attached ||
        other.client.rank != rank)
      continue;
    return absl::AlreadyExistsError(absl::StrFormat(
        "Another process already uses the library as rank %d. Only one process "
        "of each worker can.",
        rank));
  }
  session.client.rank = rank;
  session.attached = true;
  session.guest = attach.guest();
  if (!session.guest) was_used_ = true;
  return absl::OkStatus();
}

}  // namespace muster
