#include "launcher/runtime/probe/call_socket.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "launcher/runtime/net/local_sockets.h"
#include "launcher/runtime/probe/call_report.h"

namespace muster {
namespace {

constexpr size_t kMaxLineBytes = 1 << 20;
// More than a socket holds, so that a worker's last report is never left over.
constexpr size_t kBytesPerTurn = 1 << 20;
// A probe cannot answer while its worker is frozen, or holds the GIL.
constexpr absl::Duration kStackTime = absl::Seconds(1);

void Ask(int socket, std::string_view question) {
  send(socket, question.data(), question.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

}  // namespace

CallSocket::CallSocket(Loop& loop, const std::string& agent_socket,
                       uint32_t workers, OnSample on_sample)
    : loop_(loop),
      workers_(workers),
      on_sample_(std::move(on_sample)),
      stack_deadline_(loop, [this] { FinishStackRequests(/*all=*/true); }) {
  if (agent_socket.empty()) return;
  UniqueFd socket = ListenAbstract(agent_socket + "-calls");
  if (!socket.valid()) return;
  listener_.emplace(loop, std::move(socket),
                    [this](UniqueFd fd) { Accept(std::move(fd)); });
}

CallSocket::~CallSocket() { FinishStackRequests(/*all=*/true); }

void CallSocket::Accept(UniqueFd connection) {
  if (!PeerIsOwnUser(connection.get())) return;
  const uint64_t id = ++last_session_;
  Session& session = sessions_[id];
  session.socket = std::move(connection);
  session.watch.emplace(loop_, session.socket.get(),
                        [this, id](FdWatch::Events) { Read(id); });
}

void CallSocket::Drain() {
  for (auto next = sessions_.begin(); next != sessions_.end();)
    Read((next++)->first);
}

void CallSocket::Read(uint64_t id) {
  Session& session = sessions_.at(id);
  std::array<char, 16 << 10> buffer;
  for (size_t total = 0; total < kBytesPerTurn; total += buffer.size()) {
    const ssize_t count =
        recv(session.socket.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
    bool goes_on = count > 0;
    if (goes_on) session.unread.append(buffer.data(), count);
    for (size_t end = 0;
         goes_on && (end = session.unread.find('\n')) != std::string::npos;) {
      goes_on =
          OnLine(session, std::string_view(session.unread).substr(0, end));
      session.unread.erase(0, end + 1);
    }
    if (!goes_on || session.unread.size() > kMaxLineBytes) {
      sessions_.erase(id);
      return;
    }
  }
}

bool CallSocket::OnLine(Session& session, std::string_view line) {
  std::optional<CallReport> report = ParseCallReport(line);
  if (!report || report->local_rank >= workers_) return false;
  const std::pair speaker(report->local_rank, report->sample.source);
  // A worker's child inherits its ticket, and may have a job of its own.
  if (session.speaker != speaker &&
      std::ranges::any_of(sessions_, [&](const auto& other) {
        return other.second.speaker == speaker;
      })) {
    return false;
  }
  session.speaker = speaker;
  was_used_ = was_used_ || !report->sample.groups.empty();
  on_sample_(report->local_rank, std::move(report->sample));
  if (!report->stack) return true;
  for (StackRequest& request : stack_requests_) {
    if (request.awaited.erase(report->local_rank) > 0 &&
        !report->stack->empty())
      request.stacks[report->local_rank] = *report->stack;
  }
  FinishStackRequests(/*all=*/false);
  return true;
}

void CallSocket::AskForCalls() {
  for (const auto& [id, session] : sessions_)
    Ask(session.socket.get(), "calls\n");
}

void CallSocket::AskForStacks(const std::set<uint32_t>& local_ranks,
                              std::function<void(Stacks)> done) {
  StackRequest& request =
      stack_requests_.emplace_back(StackRequest{.done = std::move(done)});
  for (const auto& [id, session] : sessions_) {
    if (!session.speaker || !local_ranks.contains(session.speaker->first) ||
        session.speaker->second != CallSample::Source::kProbe) {
      continue;
    }
    request.awaited.insert(session.speaker->first);
    Ask(session.socket.get(), "stack\n");
  }
  stack_deadline_.Start(kStackTime);
  FinishStackRequests(/*all=*/false);
}

void CallSocket::FinishStackRequests(bool all) {
  std::erase_if(stack_requests_, [&](const StackRequest& request) {
    if (!all && !request.awaited.empty()) return false;
    loop_.Post([request] { request.done(request.stacks); });
    return true;
  });
}

}  // namespace muster
