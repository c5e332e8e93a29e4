#include "launcher/runtime/snapshots/loop_socket.h"

#include <fcntl.h>

#include <utility>

#include "absl/strings/str_format.h"
#include "common/bootstrap.h"
#include "common/memory.h"
#include "common/snapshot/rules.h"
#include "common/status_macros.h"
#include "launcher/core/library_replies.h"
#include "launcher/runtime/net/local_sockets.h"

namespace muster {
namespace {

// Far above any real part, and far from overflowing.
constexpr uint64_t kMaxPartBytes = uint64_t{1} << 50;

// A new buffer of this size takes long enough to be worth a later snapshot.
constexpr uint64_t kLargePartBytes = uint64_t{16} << 20;

void SendFile(Channel& channel, const LoopSocket::Buffer& buffer) {
  proto::LoopReply reply;
  reply.mutable_file();
  std::vector<UniqueFd> descriptors;
  if (UniqueFd copy(buffer ? fcntl(buffer->fd.get(), F_DUPFD_CLOEXEC, 0) : -1);
      copy.valid()) {
    descriptors.push_back(std::move(copy));
  }
  channel.Send(reply.SerializeAsString(), std::move(descriptors));
}

}  // namespace

LoopSocket::LoopSocket(Loop& loop, const std::string& name, uint32_t workers,
                       Handlers handlers)
    : loop_(loop), workers_(workers), handlers_(std::move(handlers)) {
  if (UniqueFd socket = ListenAbstract(name); socket.valid()) {
    listener_.emplace(loop, std::move(socket),
                      [this](UniqueFd fd) { Accept(std::move(fd)); });
  }
}

void LoopSocket::Accept(UniqueFd connection) {
  const std::optional<ucred> peer = PeerOf(connection.get());
  if (!peer || peer->uid != geteuid()) return;
  const uint64_t id = ++last_session_;
  Session& session = *(sessions_[id] = std::make_shared<Session>());
  session.pid = peer->pid;
  session.channel = std::make_unique<Channel>(
      loop_, std::move(connection),
      [this, id](const std::string& bytes) {
        proto::LoopRequest request;
        if (!request.ParseFromString(bytes)) return Close(id);
        OnRequest(id, request);
      },
      [this, id] { Close(id); });
}

void LoopSocket::Close(uint64_t id) {
  const std::optional<uint32_t> local_rank = sessions_.at(id)->local_rank;
  sessions_.erase(id);
  if (local_rank) handlers_.relay().OnClosed(*local_rank);
}

void LoopSocket::OnRequest(uint64_t id, const proto::LoopRequest& request) {
  const std::shared_ptr<Session> session = sessions_.at(id);
  const std::optional<uint32_t> local_rank = session->local_rank;
  if (!local_rank) {
    if (!request.has_open()) return;
    const absl::Status opened = Open(*session, request.open());
    if (opened.ok()) return;
    proto::LoopReply reply;
    reply.mutable_plan()->set_error(std::string(opened.message()));
    session->channel->Send(reply.SerializeAsString());
  } else if (request.has_status()) {
    session->finished = request.status().has_finished_at();
    handlers_.relay().OnStatus(*local_rank, request.status());
  } else if (request.has_commit()) {
    handlers_.relay().OnCommit(*local_rank, request.commit());
    session->reserved.clear();
    session->prepared.clear();
  } else if (request.has_read()) {
    SendFile(*session->channel, handlers_.find(request.read().digest()));
  } else if (IsPartName(request.reserve().name()) &&
             request.reserve().size() <= kMaxPartBytes &&
             session->reserved.size() < kMaxParts) {
    Reserve(session, *local_rank, request.reserve());
  } else {
    Close(id);
  }
}

absl::Status LoopSocket::Open(Session& session,
                              const proto::LoopRequest::Open& open) {
  proto::WorkerRequest::Attach attach;
  attach.set_protocol(open.protocol());
  attach.set_version(open.version());
  RETURN_IF_ERROR(CheckVersion(attach));
  ASSIGN_OR_RETURN(const uint32_t local_rank,
                   ParseInt(kWorkerTicketVariable, open.ticket(), 0,
                            static_cast<int>(workers_) - 1));
  if (open.options().keep() == 0 || !open.options().folder().starts_with('/'))
    return UnknownRequest();
  if (Session* other = Find(local_rank)) {
    if (other->pid != session.pid) {
      return absl::AlreadyExistsError(absl::StrFormat(
          "Process %d already runs a loop as local rank %d. Only one process "
          "of each worker can.",
          other->pid, local_rank));
    }
    // That loop has ended, but its connection's end has yet to be read.
    other->local_rank.reset();
    handlers_.relay().OnClosed(local_rank);
  }
  session.local_rank = local_rank;
  session.folder = open.options().folder();
  handlers_.relay().OnOpen(local_rank, open.options());
  return absl::OkStatus();
}

void LoopSocket::Reserve(const std::shared_ptr<Session>& session,
                         uint32_t local_rank, const proto::Part& part) {
  const std::weak_ptr weak(session);
  const auto answer = [weak, part](const Buffer& buffer) {
    const std::shared_ptr<Session> asker = weak.lock();
    if (asker == nullptr) return;
    if (buffer == nullptr) asker->reserved.clear();
    if (buffer != nullptr) asker->reserved.push_back({part, buffer});
    SendFile(*asker->channel, buffer);
  };
  if (const Buffer free = handlers_.reuse(part.size(), local_rank))
    return answer(free);
  const BufferPool::Request request = {
      .size = part.size(), .user = local_rank, .folder = session->folder};
  if (!session->may_skip || session->finished || part.size() < kLargePartBytes)
    return handlers_.take(request, answer);
  const auto [ready, is_new] =
      session->prepared.try_emplace(part.name(), false);
  // A part that keeps outgrowing its buffer must not be skipped for ever.
  if (ready->second) return handlers_.take(request, answer);
  answer(nullptr);
  if (!is_new) return;
  handlers_.take(request, [weak, name = part.name()](const Buffer&) {
    if (const std::shared_ptr<Session> asker = weak.lock())
      asker->prepared[name] = true;
  });
}

void LoopSocket::Tell(uint32_t local_rank, const proto::LoopReply& reply) {
  Session* session = Find(local_rank);
  if (session == nullptr) return;
  session->may_skip =
      reply.plan().options().every() == 0 && !reply.plan().stopping();
  session->channel->Send(reply.SerializeAsString());
}

std::vector<LoopSocket::Reserved> LoopSocket::TakeReserved(
    uint32_t local_rank) {
  Session* session = Find(local_rank);
  return session != nullptr ? std::exchange(session->reserved, {})
                            : std::vector<Reserved>();
}

std::function<uint64_t()> LoopSocket::TransientMeter() const {
  std::vector<pid_t> pids;
  for (const auto& [id, session] : sessions_) {
    if (session->local_rank) pids.push_back(session->pid);
  }
  return [pids] {
    uint64_t sum = 0;
    for (const pid_t pid : pids) sum += TransientMemory(pid);
    return sum;
  };
}

LoopSocket::Session* LoopSocket::Find(uint32_t local_rank) const {
  for (const auto& [id, session] : sessions_) {
    if (session->local_rank == local_rank) return session.get();
  }
  return nullptr;
}

}  // namespace muster
