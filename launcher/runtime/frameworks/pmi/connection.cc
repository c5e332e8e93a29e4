#include "launcher/runtime/frameworks/pmi/connection.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"

namespace muster {
namespace {

constexpr size_t kMaxLineBytes = 16 << 10;

}  // namespace

PmiConnection::PmiConnection(Loop& loop, UniqueFd socket, Client client,
                             Events events)
    : socket_(std::move(socket)),
      client_(std::move(client)),
      events_(std::move(events)) {
  watch_.emplace(loop, socket_.get(), [this](auto) { Receive(); });
}

// Newer clients exit right after they have sent their abort.
void PmiConnection::Drain() {
  if (watch_) Receive();
}

void PmiConnection::Receive() {
  std::array<char, kMaxLineBytes> buffer;
  const ssize_t size = recv(socket_.get(), buffer.data(), buffer.size(), 0);
  if (size < 0 && errno == EAGAIN) return;
  if (size <= 0) {
    watch_.reset();
    return events_.on_closed();
  }
  input_.append(buffer.data(), size);
  HandleLines();
  if (input_.size() > kMaxLineBytes) {
    input_.clear();
    HangUp("wrote a line of over 16 KiB to PMI_FD");
  }
}

void PmiConnection::HandleLines() {
  absl::string_view rest = input_;
  for (size_t end = 0; (end = rest.find('\n')) < rest.size();
       rest.remove_prefix(end + 1)) {
    if (absl::StartsWith(rest, "cmd=get ") &&
        client_.service->lacks_puts(client_.local_rank)) {
      break;
    }
    OnLine(rest.substr(0, end));
  }
  input_ = std::string(rest);
}

void PmiConnection::OnLine(absl::string_view line) {
  if (aborted_) return;
  if (!problem_.empty() && !absl::StartsWith(line, "cmd=abort")) return;
  // A client that has dialled PMI_PORT first asks for its place.
  if (absl::StartsWith(line, "cmd=initack ")) {
    return Send(absl::StrFormat(
        "cmd=initack\ncmd=set size=%d\ncmd=set rank=%d\ncmd=set debug=0\n",
        client_.service->world_size(), client_.rank));
  }
  absl::StatusOr<PmiService::Step> step =
      client_.service->OnLine(client_.local_rank, line);
  if (!step.ok()) {
    HangUp(std::string(step.status().message()));
  } else if (const std::optional<int> code = step->abort_code) {
    aborted_ = true;
    events_.on_abort(*code);
  } else if (auto& puts = step->barrier) {
    events_.on_barrier(*std::move(puts));
    // PMI-1 does not say whether this barrier is MPI_Finalize's.
    events_.on_finalizing();
  } else {
    Send(step->reply);
  }
}

void PmiConnection::LeaveBarrier(const std::vector<absl::string_view>& data) {
  Send(client_.service->LeaveBarrier(client_.local_rank, data));
  HandleLines();
}

// MPICH ignores an error in the reply to a barrier, so close the connection.
void PmiConnection::FailBarrier(const std::string& problem) { HangUp(problem); }

void PmiConnection::SkipBarrier() {
  Send(client_.service->SkipBarrier(client_.local_rank));
}

// A client waits for each reply, so there is always room for one.
void PmiConnection::Send(const std::string& reply) {
  const ssize_t sent =
      send(socket_.get(), reply.data(), reply.size(), MSG_NOSIGNAL);
  if (sent < 0 ? errno == EAGAIN : std::cmp_less(sent, reply.size())) {
    HangUp("does not read the replies from PMI_FD");
  }
}

// The process's MPI calls fail from now on, which ends it.
void PmiConnection::HangUp(const std::string& problem) {
  if (problem_.empty()) problem_ = problem;
  shutdown(socket_.get(), SHUT_WR);
}

}  // namespace muster
