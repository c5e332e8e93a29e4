#include "launcher/node/library_socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <climits>
#include <cstddef>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/bootstrap.h"
#include "common/status_macros.h"
#include "launcher/rules/random_id.h"

namespace muster {
namespace {

UniqueFd ListenAbstract(const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  name.copy(&address.sun_path[1], name.size());
  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (bind(fd.get(), reinterpret_cast<const sockaddr*>(&address),
           offsetof(sockaddr_un, sun_path) + 1 + name.size()) != 0 ||
      listen(fd.get(), INT_MAX) != 0) {
    return {};
  }
  return fd;
}

bool IsOurUser(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

}  // namespace

LibrarySocket::LibrarySocket(Loop& loop, const proto::Start& start,
                             uint32_t workers, Gateway::Send send)
    : loop_(loop),
      start_(start),
      workers_(workers),
      gateway_(loop, start, workers, std::move(send),
               [this](uint32_t local_rank, const proto::WorkerReply& reply) {
                 for (const Session& session : sessions_) {
                   if (session.local_rank != local_rank) continue;
                   session.channel->Send(reply.SerializeAsString());
                 }
               }) {
  const std::string name = absl::StrFormat("muster-%016x", RandomId());
  UniqueFd socket = ListenAbstract(name);
  if (!socket.valid()) return;
  name_ = name;
  listener_.emplace(loop, std::move(socket),
                    [this](UniqueFd fd) { Accept(std::move(fd)); });
}

void LibrarySocket::Fail(const std::string& reason) {
  if (!failure_.ok()) return;
  failure_ = JobFailed(reason);
  for (const Session& session : sessions_) {
    session.channel->Send(ErrorReply(0, failure_).SerializeAsString());
  }
}

void LibrarySocket::Accept(UniqueFd connection) {
  if (!IsOurUser(connection.get())) return;
  const auto session = sessions_.emplace(sessions_.end());
  session->channel = std::make_unique<Channel>(
      loop_, std::move(connection),
      [this, session](const std::string& bytes) {
        proto::WorkerRequest request;
        if (request.ParseFromString(bytes)) {
          OnRequest(*session, request);
        } else {
          sessions_.erase(session);
        }
      },
      [this, session] { sessions_.erase(session); });
}

void LibrarySocket::OnRequest(Session& session,
                              const proto::WorkerRequest& request) {
  absl::Status status = failure_;
  if (request.has_detach()) {
    session.local_rank.reset();
    status = absl::OkStatus();
  } else if (status.ok() && request.has_attach()) {
    status = Attach(session, request.attach());
    if (status.ok()) {
      return session.channel->Send(
          PlacementReply(request.id(), start_, session.local_rank.value_or(0),
                         workers_)
              .SerializeAsString());
    }
  } else if (status.ok()) {
    if (session.local_rank && IsForGateway(request)) {
      return gateway_.OnRequest(*session.local_rank, request);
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
  for (const Session& other : sessions_) {
    if (other.local_rank != local_rank) continue;
    return absl::AlreadyExistsError(absl::StrFormat(
        "Another process already uses the library as rank %d. Only one process "
        "of each worker can.",
        start_.first_rank() + local_rank));
  }
  session.local_rank = local_rank;
  return absl::OkStatus();
}

}  // namespace muster
