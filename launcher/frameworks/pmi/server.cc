#include "launcher/frameworks/pmi/server.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace muster {
namespace {

constexpr size_t kMaxLineBytes = 16 << 10;
constexpr absl::Duration kNoDeadline = absl::Hours(24 * 365 * 10);

std::vector<uint32_t> NodeSizes(const proto::Start& start) {
  std::vector<uint32_t> sizes;
  for (const auto& node : start.layout()) sizes.push_back(node.workers());
  return sizes;
}

}  // namespace

PmiServer::PmiServer(Loop& loop, const proto::Start& start, uint32_t workers,
                     absl::Duration init_timeout, Meet meet, Kill kill)
    : loop_(loop),
      init_timeout_(init_timeout),
      meet_(std::move(meet)),
      kill_(std::move(kill)),
      // Libraries derive a job's key from it, so it should differ between jobs.
      service_(
          absl::StrCat("muster_", start.store().port(), "_", start.round()),
          NodeSizes(start), workers),
      connections_(workers) {}

UniqueFd PmiServer::Connect(uint32_t local_rank) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return {};
  }
  Connection& connection = connections_[local_rank];
  connection.socket = UniqueFd(ends[0]);
  connection.watch.emplace(loop_, ends[0],
                           [this, local_rank](auto) { Receive(local_rank); });
  return UniqueFd(ends[1]);
}

void PmiServer::Receive(uint32_t local_rank) {
  Connection& connection = connections_[local_rank];
  std::array<char, kMaxLineBytes> buffer;
  const ssize_t size =
      recv(connection.socket.get(), buffer.data(), buffer.size(), 0);
  if (size < 0 && errno == EAGAIN) return;
  if (size <= 0) return connection.watch.reset();

  connection.input.append(buffer.data(), size);
  absl::string_view rest = connection.input;
  for (size_t end = 0; (end = rest.find('\n')) < rest.size();
       rest.remove_prefix(end + 1)) {
    OnLine(local_rank, rest.substr(0, end));
  }
  connection.input = std::string(rest);
  if (connection.input.size() > kMaxLineBytes) {
    connection.input.clear();
    HangUp(local_rank, "wrote a line of over 16 KiB to PMI_FD");
  }
}

void PmiServer::OnLine(uint32_t local_rank, absl::string_view line) {
  Connection& connection = connections_[local_rank];
  if (connection.abort_code) return;
  if (!connection.problem.empty() && !absl::StartsWith(line, "cmd=abort"))
    return;
  absl::StatusOr<PmiService::Step> step = service_.OnLine(local_rank, line);
  if (!step.ok()) {
    HangUp(local_rank, std::string(step.status().message()));
  } else if (step->abort_code) {
    connection.abort_code = step->abort_code;
    // It waits for that. Its failure then stops the job, like any other.
    kill_(local_rank);
  } else if (auto& puts = step->barrier) {
    EnterBarrier(local_rank, *std::move(puts));
  } else {
    Send(local_rank, step->reply);
  }
}

void PmiServer::EnterBarrier(uint32_t local_rank, std::string puts) {
  const bool first = service_.barriers_passed(local_rank) == 0;
  proto::WorkerRequest request;
  request.set_timeout_ms(
      absl::ToInt64Milliseconds(first ? init_timeout_ : kNoDeadline));
  request.mutable_meet()->set_name(first ? "MPI_Init" : "PMI_Barrier");
  request.mutable_meet()->set_value(std::move(puts));
  meet_(local_rank, request, [this, local_rank](const auto& reply) {
    LeaveBarrier(local_rank, reply);
  });
}

void PmiServer::LeaveBarrier(uint32_t local_rank,
                             const proto::WorkerReply& reply) {
  const auto code = static_cast<absl::StatusCode>(reply.error_code());
  if (code == absl::StatusCode::kOk) {
    return Send(local_rank,
                service_.LeaveBarrier(local_rank, {reply.values().begin(),
                                                   reply.values().end()}));
  }
  // MPICH pays no heed to an error in the reply to a barrier.
  HangUp(local_rank, code == absl::StatusCode::kResourceExhausted
                         ? "waited in vain: the ranks put over 12 MiB before "
                           "one barrier. Start so large a job with mpiexec."
                         : "waited in vain: " + reply.error());
}

// A client waits for each reply, so there is always room for one.
void PmiServer::Send(uint32_t local_rank, const std::string& reply) {
  const ssize_t sent = send(connections_[local_rank].socket.get(), reply.data(),
                            reply.size(), MSG_NOSIGNAL);
  if (sent < 0 ? errno == EAGAIN : std::cmp_less(sent, reply.size())) {
    HangUp(local_rank, "does not read the replies from PMI_FD");
  }
}

// Its calls now fail, and so it will.
void PmiServer::HangUp(uint32_t local_rank, const std::string& problem) {
  Connection& connection = connections_[local_rank];
  if (connection.problem.empty()) connection.problem = problem;
  shutdown(connection.socket.get(), SHUT_WR);
}

std::string PmiServer::Judge(uint32_t local_rank,
                             proto::KeeperEvent::Exited& exit) {
  Connection& connection = connections_[local_rank];
  // Newer clients exit right after they have sent their abort.
  if (connection.watch) Receive(local_rank);
  std::string remark;
  if (const std::optional<int> code = connection.abort_code) {
    constexpr int kStatusMask = 0xff;
    exit.set_exit_code((*code & kStatusMask) != 0 ? *code & kStatusMask : 1);
    exit.set_signal(0);
    exit.set_was_killed(false);
    exit.set_was_stopped(connection.stopping);
    remark = absl::StrCat("aborted the job with code ", *code);
  } else if (service_.in_session(local_rank) && exit.exit_code() == 0 &&
             exit.signal() == 0 && !exit.was_stopped()) {
    exit.set_exit_code(-1);  // as for the worker library
    remark = "exited with status 0 between MPI_Init and MPI_Finalize";
  }
  return connection.problem.empty() ? remark : connection.problem;
}

}  // namespace muster
