// A loop without an agent, as under torchrun or plain Python. Each snapshot
// goes to the folder, and each rank makes its own plan from what it finds
// there.
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/bootstrap.h"
#include "common/host_list.h"
#include "common/memory.h"
#include "common/slurm_step.h"
#include "common/snapshot/buffer_pool.h"
#include "common/snapshot/checkpoint_writer.h"
#include "common/snapshot/checkpoints.h"
#include "common/snapshot/part_file.h"
#include "common/snapshot/rules.h"
#include "common/status_macros.h"
#include "worker/core/signals.h"
#include "worker/steps/folder_peers.h"
#include "worker/steps/loop_link.h"
#include "worker/steps/stop_signal.h"

namespace muster::worker {
namespace {

using proto::LoopPlan;

// Files have no events that reach another machine.
constexpr int kLookMs = 100;
constexpr int kHurriedLookMs = 10;
// How far ahead rank 0 announces a snapshot. That doubles whenever a checkpoint
// has not got whole, as a rank may have seen the announcement too late.
constexpr absl::Duration kShortestNotice = absl::Milliseconds(5 * kLookMs);
constexpr absl::Duration kLongestNotice = absl::Seconds(32);
constexpr absl::Duration kShortestInterval = absl::Seconds(10);
// torchrun also sends SIGTERM when a rank has died, which then never holds.
constexpr Milliseconds kAgreementTime = std::chrono::seconds(5);
constexpr absl::Duration kTimeToStop = absl::Minutes(1);

struct Reserved {
  proto::Part part;
  std::shared_ptr<PartBuffer> buffer;
};

// Says what it skips. The newest checkpoint that is whole, if there is any.
absl::StatusOr<FolderPeers::Welcome> ChooseStart(
    const proto::LoopOptions& options) {
  CompleteDrafts(options);
  proto::LoopReport::Opening found;
  RETURN_IF_ERROR(ListCheckpoints(options.folder(), found));
  FolderPeers::Welcome start{.run = RandomBits()};
  for (const auto& checkpoint : found.checkpoints()) {
    absl::Status whole = VerifyCheckpoint(options.folder(), checkpoint.step(),
                                          [](uint32_t) { return true; });
    if (whole.ok()) {
      start.step = checkpoint.step();
      start.saved_world_size = checkpoint.world_size();
      break;
    }
    if (!absl::IsDataLoss(whole)) return whole;
    found.add_damaged(std::string(whole.message()));
  }
  if (start.saved_world_size == 0) {
    if (found.damaged().empty()) return start;
    return absl::FailedPreconditionError(NoWholeCheckpoint(found.damaged(0)));
  }
  for (const std::string& damage : found.damaged()) Say("warning: " + damage);
  Say(absl::StrFormat("resuming from step %d, in %s", start.step,
                      options.folder()));
  return start;
}

absl::Status Write(const proto::LoopOptions& options, proto::Snapshot snapshot,
                   const std::vector<Reserved>& parts) {
  std::map<std::string, int> descriptors;
  for (auto [part, buffer] : parts) {
    ASSIGN_OR_RETURN(*part.mutable_digest(),
                     DigestOf(buffer->fd.get(), part.size()));
    descriptors[part.name()] = buffer->fd.get();
    *snapshot.mutable_ranks(0)->add_parts() = part;
  }
  return WriteSnapshot(options, snapshot,
                       [&](const proto::Part& part) {
                         return descriptors.at(part.name());
                       })
      .status();
}

class FolderLink : public LoopLink {
 public:
  FolderLink(const LoopSettings& settings, const Task& task,
             std::optional<uint64_t> memory_cap, uint32_t local_ranks,
             LoopListener& listener)
      : options_(settings.options),
        rank_(task.rank),
        world_size_(task.world_size),
        stop_at_(TimeToStopBeforeLimit(settings.environment, kTimeToStop,
                                       absl::Now())),
        listener_(listener),
        pool_(memory_cap, local_ranks) {
    const AllSignalsBlocked blocked;
    thread_ = std::thread([this] {
      if (const absl::Status ended = Run(); !ended.ok())
        listener_.OnFailure(ended);
      if (writer_.joinable()) writer_.join();
    });
  }

  ~FolderLink() override {
    Post([](Inbox& inbox) { inbox.closing = true; });
    thread_.join();
  }

  void Send(const proto::LoopStatus& status) override {
    Post([&](Inbox& inbox) { inbox.status = status; });
  }

  absl::StatusOr<UniqueFd> Reserve(const proto::Part& part) override {
    auto buffer = pool_.Take({.size = part.size(),
                              .folder = options_.folder(),
                              .transient_bytes = TransientMemory(getpid())});
    if (const std::string warning = pool_.TakeWarning(); !warning.empty())
      Say("warning: " + warning);
    if (!buffer.ok()) {
      reserved_.clear();
      Post([&](Inbox& inbox) { inbox.failure = buffer.status(); });
      return UniqueFd();
    }
    reserved_.push_back({part, *buffer});
    UniqueFd copy(fcntl((*buffer)->fd.get(), F_DUPFD_CLOEXEC, 0));
    if (copy.valid()) return copy;
    return FileError("open", "a snapshot's memory");
  }

  void Commit(uint64_t step) override {
    Post([&](Inbox& inbox) {
      inbox.committed = {step, std::exchange(reserved_, {})};
    });
  }

  absl::StatusOr<UniqueFd> Read(const proto::Part& /*part*/) override {
    return absl::InternalError("Without an agent, no state is in memory.");
  }

 private:
  // What the other threads tell this link's.
  struct Inbox {
    proto::LoopStatus status;
    bool closing = false;
    std::optional<std::pair<uint64_t, std::vector<Reserved>>> committed;
    uint64_t written = 0;  // the last step, also if that failed
    absl::Duration write_time;
    absl::Status failure;  // of the last snapshot
  };

  void Post(absl::FunctionRef<void(Inbox&)> change) {
    const std::lock_guard lock(mutex_);
    change(inbox_);
    eventfd_write(wake_.get(), 1);
  }

  Inbox Await(int timeout_ms) {
    std::array<pollfd, 2> ready = {
        {{wake_.get(), POLLIN}, {StopSignalFd(), POLLIN}}};
    // A listing may have a name for each rank.
    poll(ready.data(), ready.size(),
         std::max<int>(timeout_ms, std::min<uint32_t>(world_size_, 1000)));
    if (TakeStopSignal()) listener_.OnSignal();
    eventfd_t count = 0;
    eventfd_read(wake_.get(), &count);
    const std::lock_guard lock(mutex_);
    Inbox inbox = inbox_;
    inbox_.committed.reset();
    return inbox;
  }

  absl::Status Run() {
    RETURN_IF_ERROR(PrepareFolder(options_.folder()).status());
    FolderPeers peers(options_.folder(), rank_, world_size_);
    ASSIGN_OR_RETURN(const FolderPeers::Welcome welcome, Meet(peers));
    Start(welcome);
    while (!IsOver(plan_)) {
      const bool ends = plan_.stopping() || finished_;
      Inbox inbox = Await(ends ? kHurriedLookMs : kLookMs);
      if (inbox.committed) BeginWrite(*std::move(inbox.committed));
      if (inbox.closing) break;
      const std::string before = plan_.SerializeAsString();
      const FolderPeers::News news = peers.Look();
      Resolve(inbox);
      PlanSnapshot(peers, news, inbox);
      RETURN_IF_ERROR(PlanStop(peers, news, inbox));
      RETURN_IF_ERROR(PlanEnd(inbox));
      if (plan_.SerializeAsString() != before) listener_.OnPlan(plan_);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<FolderPeers::Welcome> Meet(FolderPeers& peers) {
    FolderPeers::Welcome own;
    if (rank_ == 0) {
      ASSIGN_OR_RETURN(own, ChooseStart(options_));
    }
    while (true) {
      std::vector<uint32_t> missing = {0};
      if (rank_ == 0) {
        ASSIGN_OR_RETURN(missing, peers.Admit(own));
        if (missing.empty()) return own;
      } else {
        ASSIGN_OR_RETURN(const auto welcome, peers.Join());
        if (welcome) return *welcome;
      }
      const Inbox inbox = Await(kHurriedLookMs);
      if (!inbox.closing && !inbox.status.timed_out()) continue;
      return absl::DeadlineExceededError(absl::StrFormat(
          "The loop did not start in time: nothing came from rank %s. Every "
          "rank must run it, and %s must be one folder that all nodes share.",
          BriefNumbers(missing), options_.folder()));
    }
  }

  void Start(const FolderPeers::Welcome& welcome) {
    plan_.set_phase(LoopPlan::RUNNING);
    plan_.set_run(welcome.run);
    *plan_.mutable_options() = options_;
    plan_.set_resolved(welcome.step);
    if (welcome.saved_world_size > 0) {
      plan_.mutable_from()->set_step(welcome.step);
      plan_.set_from_world_size(welcome.saved_world_size);
    } else if (options_.every() == 0) {
      // Shows at once whether the state can be saved.
      plan_.set_next_step(1);
    }
    proto::LoopReply::Start start;
    start.set_rank(rank_);
    start.set_world_size(world_size_);
    listener_.OnStart(start);
    listener_.OnPlan(plan_);
    looked_at_ = resolved_at_ = Clock::now();
    boundary_ = welcome.step;
  }

  void BeginWrite(std::pair<uint64_t, std::vector<Reserved>> committed) {
    if (writer_.joinable()) writer_.join();
    proto::Snapshot snapshot;
    snapshot.mutable_id()->set_step(writing_ = committed.first);
    snapshot.mutable_id()->set_run(plan_.run());
    snapshot.set_world_size(world_size_);
    snapshot.add_ranks()->set_rank(rank_);
    writer_ = std::thread(
        [this, snapshot, parts = std::move(committed.second)]() mutable {
          const Clock::time_point began = Clock::now();
          const absl::Status result =
              Write(options_, snapshot, std::exchange(parts, {}));
          pool_.Trim(TransientMemory(getpid()));
          Post([&](Inbox& inbox) {
            inbox.written = snapshot.id().step();
            inbox.write_time = absl::FromChrono(Clock::now() - began);
            inbox.failure = result;
          });
        });
  }

  void Resolve(const Inbox& inbox) {
    const uint64_t step = std::max(inbox.written, inbox.status.missed());
    if (step <= plan_.resolved() || inbox.written < writing_) return;
    plan_.set_resolved(step);
    resolved_at_ = Clock::now();
    if (!inbox.failure.ok() && !std::exchange(warned_, true)) {
      Say(absl::StrFormat("warning: step %d was not saved. %s", step,
                          inbox.failure.message()));
    }
    warned_ = !inbox.failure.ok();
  }

  void PlanSnapshot(FolderPeers& peers, const FolderPeers::News& news,
                    const Inbox& inbox) {
    if (news.next_step > 0) plan_.set_next_step(news.next_step);
    if (rank_ != 0 || options_.every() > 0 || plan_.stopping()) return;
    // The speed is that of the last moment, since steps may slow down.
    const absl::Duration since = absl::FromChrono(Clock::now() - looked_at_);
    if (since < kShortestNotice) return;
    looked_at_ = Clock::now();
    const uint64_t boundary = listener_.Boundary();
    const uint64_t steps =
        boundary - std::min(boundary, std::exchange(boundary_, boundary));

    const bool pending = plan_.next_step() > plan_.resolved();
    const absl::Duration interval = std::min(
        absl::Microseconds(options_.checkpoint_interval_us()),
        std::max(kShortestInterval, TimeBetweenSnapshots(inbox.status) +
                                        inbox.write_time / kPauseShare));
    if (absl::FromChrono(looked_at_ - resolved_at_) < interval ||
        boundary <= plan_.resolved())
      return;
    if (!pending) AdaptNotice(inbox);
    const uint64_t ahead = 1 + steps * notice_ / since;
    if (pending && plan_.next_step() <= boundary + 2 * ahead) return;
    // If the folder takes no file, the write will say so.
    peers.Announce(boundary + ahead).IgnoreError();
    plan_.set_next_step(boundary + ahead);
  }

  void AdaptNotice(const Inbox& inbox) {
    const bool is_whole = plan_.resolved() == plan_.from().step() ||
                          HasCheckpoint(options_.folder(), plan_.resolved());
    if (!is_whole && notice_ == 4 * kShortestNotice && inbox.failure.ok()) {
      Say(absl::StrFormat(
          "warning: the last checkpoints did not get whole. Check that all "
          "nodes see new files in %s at once.",
          options_.folder()));
    }
    notice_ = std::clamp(is_whole ? notice_ / 2 : 2 * notice_, kShortestNotice,
                         kLongestNotice);
  }

  absl::Status PlanStop(FolderPeers& peers, const FolderPeers::News& news,
                        const Inbox& inbox) {
    const proto::LoopStatus& status = inbox.status;
    if (status.got_signal() && !agree_by_)
      agree_by_.emplace(kAgreementTime + world_size_ * Milliseconds(10));
    if (news.stopping || status.got_signal() || absl::Now() >= stop_at_)
      plan_.set_stopping(true);
    if (status.has_holds_at() && !std::exchange(holds_, true))
      RETURN_IF_ERROR(peers.Hold(status.holds_at()));
    if (news.stop_step) plan_.set_stop_step(*news.stop_step);
    if (!plan_.has_stop_step() && agree_by_ && agree_by_->Passed() &&
        inbox.written >= writing_) {
      plan_.set_phase(LoopPlan::ABANDONED);
    }
    return absl::OkStatus();
  }

  absl::Status PlanEnd(const Inbox& inbox) {
    finished_ = inbox.status.has_finished_at();
    if (!finished_ && !plan_.has_stop_step()) return absl::OkStatus();
    const uint64_t end =
        finished_ ? inbox.status.finished_at() : plan_.stop_step();
    if (plan_.resolved() < end) return absl::OkStatus();
    if (end > plan_.from().step() && !HasCheckpoint(options_.folder(), end)) {
      if (inbox.failure.ok()) return absl::OkStatus();
      return absl::UnavailableError(absl::StrFormat(
          "Step %d was not saved. %s", end, inbox.failure.message()));
    }
    plan_.set_phase(plan_.stopping() ? LoopPlan::STOPPED : LoopPlan::FINISHED);
    if (plan_.stopping() && rank_ == 0) {
      Say(absl::StrFormat("stopped with step %d in %s", end,
                          options_.folder()));
    }
    return absl::OkStatus();
  }

  const proto::LoopOptions options_;
  const uint32_t rank_;
  const uint32_t world_size_;
  const absl::Time stop_at_;
  LoopListener& listener_;
  BufferPool pool_;
  std::vector<Reserved> reserved_;  // only for the caller's thread

  const UniqueFd wake_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::mutex mutex_;
  Inbox inbox_;

  // Only for the link's thread.
  LoopPlan plan_;
  Clock::time_point resolved_at_;
  // When rank 0 last looked how far it had come.
  Clock::time_point looked_at_;
  uint64_t boundary_ = 0;
  absl::Duration notice_ = kShortestNotice;
  uint64_t writing_ = 0;
  std::optional<Deadline> agree_by_;
  bool holds_ = false;
  bool finished_ = false;
  bool warned_ = false;
  std::thread writer_;

  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LoopLink>> LinkToFolder(
    const LoopSettings& settings, LoopListener& listener) {
  const Environment& environment = settings.environment;
  ASSIGN_OR_RETURN(const std::optional<Task> found, ReadTask(environment));
  const Task task = found.value_or(Task());
  ASSIGN_OR_RETURN(const auto cap, ReadMemoryCap(environment));
  // Where the launcher does not say, a node is taken to have up to 8 ranks.
  ASSIGN_OR_RETURN(
      const int local_ranks,
      ParseInt("LOCAL_WORLD_SIZE",
               Lookup(environment, "LOCAL_WORLD_SIZE")
                   .value_or(absl::StrCat(std::min(task.world_size, 8))),
               1, kMaxWorldSize));
  return std::make_unique<FolderLink>(settings, task, cap, local_ranks,
                                      listener);
}

}  // namespace muster::worker
