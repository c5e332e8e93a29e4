#include "tests/simulator/fake_loop.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/strings/match.h"
#include "tests/simulator/world.h"

namespace muster::simulator {

using proto::LoopPlan;
using Action = StepCursor::Action;

// The agent's side. A node's port is its place among the world's nodes, plus 1.

void FakeLoop::InAgent(std::function<void()> work, Micros extra) {
  world_.schedule.After(extra + world_.schedule.Between(1, world_.lease / 50),
                        [this, work = std::move(work)] {
                          node_.ToAgent([work](Agent&, absl::Time) { work(); });
                        });
}

void FakeLoop::OpenFolder(
    const proto::LoopOptions& /*options*/, bool lists_checkpoints,
    Done<absl::StatusOr<proto::LoopReport::Opening>> done) {
  InAgent([=, this, generation = workers_.generation()] {
    done(lists_checkpoints ? world_.snapshot_checker.List(generation)
                           : proto::LoopReport::Opening());
  });
}

uint32_t FakeLoop::Serve() { return node_.settings().hello.pid() + 1; }

bool FakeLoop::Has(const proto::RankState& state) const {
  return std::ranges::all_of(state.parts(), [&](const proto::Part& part) {
    return memory_.contains(part.digest());
  });
}

void FakeLoop::Keep(const proto::RankState& state) {
  for (const proto::Part& part : state.parts()) memory_.insert(part.digest());
}

void FakeLoop::Seal(uint32_t /*local_rank*/,
                    Done<absl::StatusOr<proto::RankState>> done) {
  InAgent([this, state = committed_, done] {
    Keep(state);
    done(state);
  });
}

void FakeLoop::Fetch(const proto::LoopOptions& /*options*/,
                     std::vector<proto::LoopDirection::Transfer> transfers,
                     Done<absl::Status> done) {
  // Some connections break although both nodes live.
  const bool breaks = world_.schedule.Percent(3);
  bool works = !breaks;
  for (const auto& transfer : transfers) {
    // The only node of a job does not listen.
    FakeNode& source =
        transfer.port() == 0 ? node_ : world_.nodes.at(transfer.port() - 1);
    const bool answers =
        source.alive() &&
        world_.Answers(node_.machine(), World::AddressOf(source.machine(), 0));
    for (const proto::RankState& state : transfer.ranks()) {
      works = works &&
              (Has(state) || (answers && source.workers().loop().Has(state)));
    }
  }

  InAgent(
      [=, this] {
        if (!works) return done(absl::UnavailableError("no answer"));
        for (const auto& transfer : transfers) {
          for (const proto::RankState& state : transfer.ranks()) Keep(state);
        }
        done(absl::OkStatus());
      },
      works || breaks ? 0 : world_.lease);
}

void FakeLoop::Retain(const std::set<std::string>& digests) {
  std::erase_if(memory_, [&](const std::string& part) {
    return !digests.contains(part);
  });
}

void FakeLoop::Write(const proto::LoopOptions& /*options*/,
                     const proto::Snapshot& snapshot,
                     Done<absl::StatusOr<bool>> done) {
  world_.checker.Require(
      std::ranges::all_of(snapshot.ranks(),
                          [&](const auto& state) { return Has(state); }),
      "guarantee 10: a part is written that is no longer held");
  InAgent([=, this] { done(world_.snapshot_checker.Write(snapshot)); });
}

void FakeLoop::Verify(const proto::LoopOptions& /*options*/, uint64_t step,
                      std::function<bool(uint32_t)> included,
                      Done<absl::Status> done) {
  InAgent([=, this] {
    const bool whole = !included(0) || world_.snapshot_checker.Verify(step);
    done(whole ? absl::OkStatus() : absl::DataLossError("damaged"));
  });
}

void FakeLoop::Tell(uint32_t local_rank, const proto::LoopReply& reply) {
  Rank& rank = ranks_[local_rank];
  rank.holds_signal = reply.plan().phase() == LoopPlan::RUNNING;
  if (reply.has_start()) {
    const proto::LoopReply::Start& start = reply.start();
    world_.snapshot_checker.OnResume(
        workers_.generation(), start.rank(), reply.plan(),
        start.has_state() && Has(start.state()) ? &start.state() : nullptr);
  }
  world_.snapshot_checker.OnPlan(workers_.generation(), reply.plan());
  const auto versions = std::ranges::count_if(
      memory_, [](const auto& part) { return !absl::StrContains(part, ':'); });
  world_.checker.Require(versions <= 6, "a node holds ever more snapshots");
  workers_.WorkerLater(0, [=, this] { OnReply(local_rank, reply); });
}

// The workers' side.

void FakeLoop::ToRelay(std::function<void(LoopRelay&)> event) {
  node_.ToAgent([event = std::move(event)](Agent& agent, absl::Time) {
    if (LoopRelay* relay = agent.loops()) event(*relay);
  });
}

void FakeLoop::Start(uint32_t workers) {
  ranks_.assign(workers, {});
  world_.snapshot_checker.OnWorkersStart(workers_.generation(), node_.id());
  for (uint32_t i = 0; i < workers; ++i) {
    workers_.WorkerLater(world_.schedule.Between(1, world_.lease / 10),
                         [this, i] {
                           if (!workers_.at(i).alive) return;
                           ToRelay([this, i](LoopRelay& relay) {
                             relay.OnOpen(i, *world_.setup.loop);
                           });
                         });
  }
}

void FakeLoop::OnReply(uint32_t local_rank, const proto::LoopReply& reply) {
  Rank& rank = ranks_[local_rank];
  if (!workers_.at(local_rank).alive || rank.ended) return;
  if (const std::string& error = reply.plan().error(); !error.empty()) {
    world_.checker.Require(absl::StrContains(error, "exited without"),
                           "a healthy loop has failed");
    return workers_.End(local_rank, 0);
  }
  if (reply.has_start()) {
    rank.cursor.emplace(reply.plan());
  } else if (rank.cursor) {
    rank.cursor->OnPlan(reply.plan());
  }
  SendStatus(local_rank);
  if (!rank.in_step) Advance(local_rank);
}

void FakeLoop::Advance(uint32_t local_rank) {
  Rank& rank = ranks_[local_rank];
  if (!rank.cursor || !workers_.at(local_rank).alive) return;
  StepCursor& cursor = *rank.cursor;
  SnapshotChecker& checker = world_.snapshot_checker;
  const GenerationId generation = workers_.generation();
  const uint32_t own = workers_.start().first_rank() + local_rank;
  const uint64_t done = cursor.boundary();
  const bool last = world_.work_is_done && done >= checker.Total(generation);
  const Action action = cursor.Advance(last, node_.Now());
  if (action == Action::kSave) {
    // Sometimes there is no room.
    const bool saves =
        last || cursor.plan().stopping() || !world_.schedule.Percent(3);
    saves ? cursor.OnSaved(absl::Microseconds(world_.setup.step_time / 30))
          : cursor.OnNotSaved();
    SendStatus(local_rank);
    proto::SnapshotId id;
    id.set_step(done);
    id.set_run(cursor.plan().run());
    if (saves) {
      ToRelay([=, this](LoopRelay& relay) {
        committed_ = StateOf(id, own);
        relay.OnCommit(local_rank, done);
      });
    }
    return Advance(local_rank);
  }
  SendStatus(local_rank);
  if (action == Action::kRun) {
    checker.OnStepBegun(generation, own, done);
    rank.in_step = true;
    // In some generations the first steps are fast, as when data is skipped.
    const bool fast =
        generation.second % 3 == 1 && done < cursor.plan().from().step() + 5;
    workers_.WorkerLater(world_.setup.step_time / (fast ? 100 : 1),
                         [=, this] { EndStep(local_rank, done); });
  } else if (action != Action::kWait) {
    rank.ended = true;
    if (cursor.plan().phase() != LoopPlan::ABANDONED) {
      checker.OnLoopEnd(generation, done, cursor.plan().whole().step() >= done);
    }
    ToRelay([=](LoopRelay& relay) { relay.OnClosed(local_rank); });
    if (workers_.at(local_rank).doomed) return;
    workers_.End(local_rank,
                 action == Action::kStop ? ExitStatusForSignal(SIGTERM) : 0);
  }
}

void FakeLoop::EndStep(uint32_t local_rank, uint64_t step) {
  Rank& rank = ranks_[local_rank];
  const FakeWorkers::Worker& worker = workers_.at(local_rank);
  if (!rank.cursor || !worker.alive || worker.doomed) return;
  if (IsOver(rank.cursor->plan()) ||
      world_.snapshot_checker.AllHaveBegun(
          workers_.generation(), workers_.start().world_size(), step)) {
    rank.in_step = false;
    return Advance(local_rank);
  }
  workers_.WorkerLater(world_.setup.step_time / 2,
                       [=, this] { EndStep(local_rank, step); });
}

void FakeLoop::SendStatus(uint32_t local_rank) {
  Rank& rank = ranks_[local_rank];
  if (!rank.cursor) return;
  const proto::LoopStatus status = rank.cursor->status();
  const std::string bytes = status.SerializeAsString();
  if (std::exchange(rank.status_sent, bytes) == bytes) return;
  ToRelay([=](LoopRelay& relay) { relay.OnStatus(local_rank, status); });
}

}  // namespace muster::simulator
