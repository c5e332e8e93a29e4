// MpiServer: whether a process that calls MPI_Init joins a job of all ranks,
// goes on alone, or fails.
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/time.h>

#include <algorithm>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/rank_set.h"
#include "launcher/base/event/background.h"
#include "launcher/core/job_rules.h"
#include "launcher/runtime/frameworks/mpi.h"
#include "launcher/runtime/frameworks/pmi/connection.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/runtime/node/mpi_server.h"

namespace muster {
namespace {

constexpr char kFirstOfPmi = 'c';      // cmd=initack
constexpr char kFirstOfPmix = '\xff';  // a header with no index yet

constexpr absl::Duration kReviewInterval = absl::Seconds(1);
constexpr absl::Duration kLongestReviewInterval = absl::Seconds(8);

// Whether a worker of this generation has begun to meet the others through
// PyTorch's store, as init_process_group does. Asks the store, which may be on
// another node, so it blocks for up to a few seconds.
bool StoreIsInUse(const proto::Start& start) {
  constexpr absl::Duration kTimeout = absl::Seconds(2);
  // VALIDATE with its magic number, and GETNUMKEYS.
  constexpr std::string_view kCountKeys("\x00\xce\xf7\x85\x3c\x07", 6);
  const auto addresses = Resolve(start.store().host(), start.store().port());
  if (!addresses.ok()) return false;
  const absl::StatusOr<UniqueFd> store = Connect(*addresses, kTimeout);
  if (!store.ok()) return false;
  // If muster does not serve the store, rank 0 does, so a listener shows its
  // use.
  if (!start.store_is_served()) return true;
  const timeval timeout = absl::ToTimeval(kTimeout);
  fcntl(store->get(), F_SETFL, 0);  // blocking
  setsockopt(store->get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  send(store->get(), kCountKeys.data(), kCountKeys.size(), MSG_NOSIGNAL);
  int64_t keys = 0;
  return recv(store->get(), &keys, sizeof keys, MSG_WAITALL) == sizeof keys &&
         keys > 0;
}

std::string FirstSentence(const std::string& text) {
  return text.substr(0, text.find(". "));
}

}  // namespace

void MpiServer::OnDialled(char first_byte, UniqueFd socket) {
  if (first_byte != kFirstOfPmi && first_byte != kFirstOfPmix) return;
  const std::optional<uint64_t> inode = OwnUsersEnd(socket.get());
  const auto worker =
      std::ranges::find(workers_, OwnEnd(socket.get()).Port(), &Worker::port);
  if (!inode || worker == workers_.end()) return;
  const uint64_t id = ++last_process_;
  Process& process = processes_[id];
  process.local_rank = worker - workers_.begin();
  process.socket = std::move(socket);
  process.speaks_pmix = first_byte == kFirstOfPmix;
  const pid_t pid =
      node_.keeper.Pid(node_.workers[process.local_rank].handle());
  InBackground(
      loop_, [pid, inode = *inode] { return FindDialer(pid, inode); },
      WhileAlive([this, id](const Dialer& dialer) {
        processes_.at(id).dialer = dialer;
        Admit(id);
      }));
}

void MpiServer::Admit(uint64_t id) {
  Process& process = processes_.at(id);
  if (!why_passing_.empty()) return LeaveAlone(id, why_passing_);
  // A worker's child may call MPI_Init too, as a data loader's does when it
  // imports all that its parent has.
  if (std::ranges::any_of(processes_, [&](const auto& entry) {
        const Process& other = entry.second;
        return process.dialer.ancestors.contains(other.dialer.pid) &&
               other.connection && other.connection->in_session();
      })) {
    return LeaveAlone(id, "it was started by a process that uses MPI");
  }
  process.program = ++workers_[process.local_rank].programs;
  proto::WorkerRequest::Meet meet;
  meet.set_name(kInit);
  if (process.local_rank == 0) meet.set_value(MpiWorld::Entry(options_.self()));
  StartWaiting(process);
  Meet(process.local_rank, std::move(meet), JoinTimeout(options_.rules()),
       std::bind_front(&MpiServer::OnAdmission, this, id));
}

void MpiServer::OnAdmission(uint64_t id, const proto::WorkerReply& reply) {
  Process& process = processes_.at(id);
  process.waiting_since.reset();
  if (reply.error_code() != 0) return OnOthersAbsent(id, reply);
  if (const std::optional<MpiWorld> world =
          MpiWorld::Of({reply.values().begin(), reply.values().end()},
                       start_.world_size())) {
    return Join(id, *world);
  }
  Kill(process.local_rank,
       {.text = "met ranks of another MPI library. All must use the same."});
}

void MpiServer::OnOthersAbsent(uint64_t id, const proto::WorkerReply& reply) {
  const uint32_t local_rank = processes_.at(id).local_rank;
  const std::string problem = "waited in vain: " + reply.error();
  if (strict_) return Kill(local_rank, {.text = problem});
  const auto fail = [=, this] {
    Kill(local_rank,
         {.text = problem + " If each rank is to use MPI by itself, give "
                            "--framework torch."});
  };
  const std::string why = FirstSentence(reply.error());
  const bool others_ended =
      reply.error_code() == static_cast<int>(absl::StatusCode::kAborted);
  AskIfMetOtherwise([=, this](bool met_otherwise) {
    if (met_otherwise) {
      why_passing_ = why;
      return LeaveAlone(id, why);
    }
    if (!others_ended) return fail();
    // One rank by itself is a whole MPI job, but two would be a broken one. All
    // who come to a meeting that is over get its result, so the first wins.
    const std::string self = absl::StrCat(RankOf(local_rank));
    proto::WorkerRequest::Meet claim;
    claim.set_name("MPI alone");
    claim.set_value(self);
    const std::vector<uint32_t> members =
        RankSet::Of(std::vector{static_cast<int>(RankOf(local_rank))}).Encode();
    claim.mutable_members()->Add(members.begin(), members.end());
    Meet(local_rank, std::move(claim), JoinTimeout(options_.rules()),
         [=, this](const proto::WorkerReply& first) {
           if (first.values().empty() || first.values(0) != self) return fail();
           LeaveAlone(id, why);
         });
  });
}

void MpiServer::Join(uint64_t id, const MpiWorld& world) {
  Process& process = processes_.at(id);
  const uint32_t rank = RankOf(process.local_rank);
  if (process.speaks_pmix) return ServePmix(id, world.Job(start_.node_rank()));
  process.connection = std::make_unique<PmiConnection>(
      loop_, std::move(process.socket),
      PmiConnection::Client{ServiceFor(process.program, world.NodeSizes()),
                            process.local_rank, rank},
      EventsFor(id));
}

void MpiServer::LeaveAlone(uint64_t id, const std::string& why) {
  Process& process = processes_.at(id);
  const uint32_t rank = RankOf(process.local_rank);
  process.alone = true;
  if (!std::exchange(warned_, true)) {
    node_.outputs.Say(absl::StrCat(
        "warning: a process of rank ", rank,
        " goes on from MPI_Init without the other ranks: ", why,
        ". If that is meant, --framework torch leaves MPI alone; if not, "
        "--framework mpi waits for all ranks."));
  }
  if (process.speaks_pmix) {
    return ServePmix(
        id, MpiWorld::LoneJob(options_.self(), rank, start_.world_size()));
  }
  process.connection = std::make_unique<PmiConnection>(
      loop_, std::move(process.socket),
      PmiConnection::Client{std::make_shared<PmiService>(
          absl::StrCat(MpiJobName(start_), "_", rank, "_", id),
          std::vector<uint32_t>{1}, 1)},
      EventsFor(id));
}

void MpiServer::ServePmix(uint64_t id, proto::PmixJob job) {
  Process& process = processes_.at(id);
  std::erase_if(pmix_servers_,
                [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<PmixServer> server =
      process.alone ? nullptr : pmix_servers_[process.program].lock();
  if (!server) {
    job.set_name(MpiJobName(start_));
    const std::string folder = absl::StrCat(Folder(), "/", id);
    if (std::error_code error;
        !scratch_.empty() &&
        std::filesystem::create_directories(folder, error)) {
      made_folder_ = true;
      job.set_folder(folder);
    }
    const Dialer& dialer = process.dialer;
    server = std::make_shared<PmixServer>(
        loop_, node_.keeper, job, dialer.mapped_files,
        dialer.environment.empty() ? options_.environment : dialer.environment);
    if (!process.alone) pmix_servers_[process.program] = server;
  }
  process.connection = server->Attach(RankOf(process.local_rank),
                                      std::move(process.socket), EventsFor(id));
}

void MpiServer::StartWaiting(Process& process) {
  if (strict_ || process.alone) return;
  process.waiting_since = MonotonicNow();
  review_interval_ = kReviewInterval;
  if (!review_timer_.active()) review_timer_.Start(review_interval_);
}

// PyTorch's store sends no event when it is first used, so this polls it.
void MpiServer::ReviewWaits() {
  if (std::ranges::none_of(processes_, [](const auto& entry) {
        return entry.second.waiting_since.has_value();
      })) {
    return;
  }
  if (!met_otherwise_since_) {
    return AskIfMetOtherwise([this](bool met_otherwise) {
      review_interval_ = std::min(2 * review_interval_, kLongestReviewInterval);
      review_timer_.Start(met_otherwise ? absl::ZeroDuration()
                                        : review_interval_);
    });
  }
  const absl::Time now = MonotonicNow();
  for (auto& [id, process] : processes_) {
    if (!process.waiting_since) continue;
    if (process.connection) {
      // Python calls MPI_Finalize even after an exception, while the other
      // ranks wait for this one in a collective.
      if (now - *process.waiting_since < kReviewInterval) continue;
      process.waiting_since.reset();
      process.connection->SkipBarrier();
    } else if (now - std::max(*process.waiting_since, *met_otherwise_since_) >=
               kPatience) {
      node_.library.relay().meetings().Expire(RankOf(process.local_rank), kInit,
                                              kPatience);
    }
  }
  review_timer_.Start(kReviewInterval);
}

void MpiServer::AskIfMetOtherwise(std::function<void(bool)> done) {
  const auto answer = [this, done = std::move(done)](bool met_otherwise) {
    if (met_otherwise && !met_otherwise_since_) {
      met_otherwise_since_ = MonotonicNow();
    }
    done(met_otherwise_since_.has_value());
  };
  if (met_otherwise_since_ || node_.library.was_used()) return answer(true);
  InBackground(
      loop_, [start = start_] { return StoreIsInUse(start); },
      WhileAlive(answer));
}

}  // namespace muster
