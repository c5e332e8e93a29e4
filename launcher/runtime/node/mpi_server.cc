#include "launcher/runtime/node/mpi_server.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "launcher/base/wording.h"
#include "launcher/core/job_rules.h"
#include "launcher/runtime/frameworks/framework.h"
#include "launcher/runtime/frameworks/mpi.h"
#include "launcher/runtime/frameworks/pmi/connection.h"
#include "launcher/runtime/net/sockets.h"

namespace muster {
namespace {

constexpr absl::Duration kNoDeadline = absl::Hours(24 * 365 * 10);
constexpr size_t kMaxReportBytes = 2048;

}  // namespace

void MpiServer::Remark::AddTo(proto::Failure& failure) const {
  std::string& words = *failure.mutable_traceback();
  const auto add = [&](const std::string& lines) {
    absl::StrAppend(&words, words.empty() ? "" : "\n", lines);
  };
  if (!report.empty()) add(report);
  if (!text.empty()) add("muster: this rank " + text);
  if (!start_error.empty()) failure.set_start_error(start_error);
  // Open MPI 5 aborts so when a peer dies, often before that has been reaped.
  if (absl::StrContains(report, "An error occurred in Socket closed")) {
    failure.set_blames_peer(true);
  }
}

MpiServer::MpiServer(Loop& loop, const NodeOptions& options,
                     const proto::Start& start, Node node,
                     const std::string& scratch)
    : loop_(loop),
      options_(options),
      start_(start),
      node_(node),
      strict_(FrameworkOf(options.rules()).speaks_pmi),
      scratch_(scratch),
      workers_(options.self().workers()),
      demux_(loop, std::bind_front(&MpiServer::OnDialled, this)),
      review_timer_(loop, [this] { ReviewWaits(); }) {}

MpiServer::~MpiServer() {
  std::error_code ignored;
  if (made_folder_) std::filesystem::remove_all(Folder(), ignored);
}

absl::Status MpiServer::Listen(uint32_t local_rank) {
  if (start_.world_size() == 1) return absl::OkStatus();
  absl::StatusOr<UniqueFd> socket = muster::Listen("127.0.0.1", 0);
  if (!socket.ok()) {
    return absl::UnavailableError(absl::StrCat(
        "no port for MPI: ", socket.status().message(),
        ". Raise `ulimit -n`, or give --framework torch, which needs none."));
  }
  Worker& worker = workers_[local_rank];
  worker.port = OwnEnd(socket->get()).Port();
  worker.listener.emplace(loop_, *std::move(socket), [this](UniqueFd fd) {
    demux_.Dispatch(std::move(fd));
  });
  return absl::OkStatus();
}

Environment MpiServer::Variables(uint32_t local_rank) const {
  const uint32_t port = workers_[local_rank].port;
  if (port == 0) return {};
  const Environment& inherited = options_.environment;
  Environment variables = PmixVariables(options_.self(), start_, local_rank,
                                        port, scratch_, inherited);
  if (!strict_) {
    variables.merge(PmiPortVariables(start_, local_rank, port, inherited));
  }
  return variables;
}

UniqueFd MpiServer::ConnectPmi(uint32_t local_rank) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return {};
  }
  std::vector<uint32_t> sizes;
  for (const auto& node : start_.layout()) sizes.push_back(node.workers());
  const uint64_t id = ++last_process_;
  Process& process = processes_[id];
  process.local_rank = local_rank;
  process.connection = std::make_unique<PmiConnection>(
      loop_, UniqueFd(ends[0]),
      PmiConnection::Client{ServiceFor(0, sizes), local_rank,
                            RankOf(local_rank)},
      EventsFor(id));
  return UniqueFd(ends[1]);
}

std::shared_ptr<PmiService> MpiServer::ServiceFor(
    uint64_t program, const std::vector<uint32_t>& sizes) {
  std::erase_if(services_,
                [](const auto& entry) { return entry.second.expired(); });
  if (auto service = services_[program].lock()) return service;
  auto service = std::make_shared<PmiService>(
      absl::StrCat(MpiJobName(start_), "_", program), sizes, workers_.size());
  services_[program] = service;
  return service;
}

MpiConnection::Events MpiServer::EventsFor(uint64_t id) {
  Process& process = processes_.at(id);
  const auto forget = [this, id] {
    loop_.Post(WhileAlive([this, id] { processes_.erase(id); }));
  };
  return {
      .on_barrier = std::bind_front(&MpiServer::EnterBarrier, this, id),
      .on_finalizing = [this, &process] { StartWaiting(process); },
      .on_abort =
          [this, &process, forget](int code) {
            // A process that is an MPI job by itself ends only itself, as it
            // would without muster.
            if (process.alone) return forget();
            Worker& worker = workers_[process.local_rank];
            if (!worker.killed_at) worker.abort_code = code;
            // Its failure then stops the job, like any other.
            Kill(process.local_rank,
                 {.text = absl::StrCat("aborted the job with code ", code)});
          },
      .on_message =
          [this, &process](const std::string& text) {
            const absl::string_view lines =
                absl::StripTrailingAsciiWhitespace(text);
            node_.outputs.Say(absl::StrCat("rank ", RankOf(process.local_rank),
                                           " reports:\n",
                                           Printable(std::string(lines))));
            workers_[process.local_rank].report =
                Printable(std::string(lines.substr(0, kMaxReportBytes)));
          },
      .on_stuck =
          [this, &process] {
            Kill(process.local_rank, {.text = process.connection->problem()});
          },
      .on_unservable =
          [this, &process](const std::string& why) {
            Kill(process.local_rank, {.start_error = why});
          },
      .on_closed =
          [this, &process, forget] {
            NoteEnd(process);
            forget();
          }};
}

void MpiServer::Meet(uint32_t local_rank, proto::WorkerRequest::Meet meet,
                     absl::Duration timeout, OnMet on_met) {
  proto::WorkerRequest request;
  request.set_timeout_ms(absl::ToInt64Milliseconds(timeout));
  *request.mutable_meet() = std::move(meet);
  // Posted, since the answer may lead to another call of the relay.
  node_.library.relay().meetings().OnMeet(
      {.rank = RankOf(local_rank)}, request,
      WhileAlive([this, on_met = std::move(on_met)](
                     uint64_t /*session*/, const proto::WorkerReply& reply) {
        loop_.Defer(WhileAlive([on_met, reply] { on_met(reply); }));
      }),
      MonotonicNow());
}

// Only the first barrier has a deadline: the last is in MPI_Finalize, where a
// rank may arrive hours after the others.
void MpiServer::EnterBarrier(uint64_t id, std::string data) {
  Process& process = processes_.at(id);
  ++process.open_barriers;
  if (process.alone) {
    proto::WorkerReply reply;
    reply.add_values(std::move(data));
    return loop_.Defer(
        WhileAlive([this, id, reply] { LeaveBarrier(id, reply); }));
  }
  const bool first = !std::exchange(process.has_met, true);
  proto::WorkerRequest::Meet meet;
  meet.set_name(first ? kInit : "PMI_Barrier");
  meet.set_group(process.program);
  meet.set_value(std::move(data));
  Meet(process.local_rank, std::move(meet),
       first ? JoinTimeout(options_.rules()) : kNoDeadline,
       [this, id, first](const auto& reply) {
         // A rank that has gone without failing the job has been excused.
         const bool excused =
             !strict_ && !first &&
             reply.error_code() == static_cast<int>(absl::StatusCode::kAborted);
         LeaveBarrier(id, excused ? proto::WorkerReply() : reply);
       });
}

void MpiServer::LeaveBarrier(uint64_t id, const proto::WorkerReply& reply) {
  const auto found = processes_.find(id);
  if (found == processes_.end()) return;
  Process& process = found->second;
  MpiConnection& connection = *process.connection;
  if (--process.open_barriers == 0 && !process.speaks_pmix) {
    process.waiting_since.reset();
  }
  const auto code = static_cast<absl::StatusCode>(reply.error_code());
  if (code == absl::StatusCode::kOk) {
    return connection.LeaveBarrier(
        {reply.values().begin(), reply.values().end()});
  }
  connection.FailBarrier(
      code == absl::StatusCode::kResourceExhausted
          ? "waited in vain: the ranks put over 12 MiB before one barrier. "
            "Start so large a job with mpiexec."
          : "waited in vain: " + reply.error());
}

void MpiServer::Kill(uint32_t local_rank, const Remark& remark) {
  Worker& worker = workers_[local_rank];
  if (worker.killed_at) return;
  worker.killed_at = MonotonicNow();
  worker.remark = remark;
  node_.keeper.Stop(node_.workers[local_rank].handle(), SIGKILL);
}

void MpiServer::NoteEnd(const Process& process) {
  if (process.alone) return;
  Worker& worker = workers_[process.local_rank];
  const std::string& problem = process.connection->problem();
  if (!problem.empty()) worker.remark = {.text = problem};
  if (process.connection->in_session()) worker.left_session = true;
}

void MpiServer::OnStopping(uint32_t local_rank) {
  workers_[local_rank].stopping = true;
  if (!workers_[local_rank].on_judged) return;
  loop_.Post(WhileAlive(
      [this, local_rank] { Conclude(local_rank, /*excused=*/false); }));
}

void MpiServer::Judge(uint32_t local_rank, Exit exit, OnJudged done) {
  for (auto& [id, process] : processes_) {
    if (process.local_rank != local_rank || !process.connection) continue;
    process.connection->Drain();
    NoteEnd(process);
  }
  Worker& worker = workers_[local_rank];
  if (worker.killed_at) {
    // Its peers may fail of its death before that is complete.
    exit.set_at_us(
        std::min(exit.at_us(), absl::ToUnixMicros(*worker.killed_at)));
    constexpr int kStatusMask = 0xff;
    const int status = worker.abort_code.value_or(1) & kStatusMask;
    exit.set_exit_code(status != 0 ? status : 1);
    exit.set_signal(0);
    exit.set_was_killed(false);
    exit.set_was_stopped(worker.stopping);
  }
  const bool left_early = worker.left_session && exit.exit_code() == 0 &&
                          exit.signal() == 0 && !exit.was_stopped();
  worker.exit = std::move(exit);
  worker.on_judged = std::move(done);
  if (!left_early || strict_) return Conclude(local_rank, !left_early);
  AskIfMetOtherwise([this, local_rank](bool met_otherwise) {
    if (met_otherwise) return Conclude(local_rank, /*excused=*/true);
    // If every rank exits without MPI_Finalize, none is left waiting for
    // another.
    proto::WorkerRequest::Meet meet;
    meet.set_name("exit without MPI_Finalize");
    Meet(local_rank, std::move(meet), kPatience,
         [this, local_rank](const proto::WorkerReply& reply) {
           Conclude(local_rank, /*excused=*/reply.error_code() == 0);
         });
  });
}

void MpiServer::Conclude(uint32_t local_rank, bool excused) {
  Worker& worker = workers_[local_rank];
  const OnJudged done = std::exchange(worker.on_judged, nullptr);
  if (!done) return;
  if (!excused) {
    worker.exit.set_exit_code(-1);  // as for the worker library
    if (worker.remark.text.empty()) {
      worker.remark.text =
          "exited with status 0 between MPI_Init and MPI_Finalize";
    }
  }
  done(Exit(worker.exit),
       {Printable(worker.remark.text), Printable(worker.remark.start_error),
        worker.abort_code ? worker.report : ""});
}

void MpiServer::Finish() {
  for (uint32_t local_rank = 0; local_rank < workers_.size(); ++local_rank) {
    Conclude(local_rank, /*excused=*/false);
  }
}

}  // namespace muster
