// What shows from outside whether spawned workers are alive, and where they
// are.
#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "launcher/base/wording.h"
#include "launcher/runtime/node/spawned_workers.h"
#include "launcher/runtime/probe/start_up.h"
#include "launcher/runtime/process/stacks.h"

namespace muster {

using proto::NodeStatus;

void SpawnedWorkers::WatchCalls(const proto::Start& start) {
  const auto on_sample = [this](uint32_t local_rank, CallSample sample) {
    agent_->OnCallSample(local_rank, std::move(sample), MonotonicNow());
  };
  const uint32_t workers = options_.self().workers();
  const CallSocket& socket =
      calls_.emplace(loop_, library_->name(), workers, on_sample);
  if (Lookup(options_.environment, "MUSTER_PROBE") == "0") return;
  ras_.emplace(
      loop_, options_.environment, socket, start.nodes(), workers,
      [this](uint32_t local_rank) { return PidOf(local_rank); }, on_sample);
}

void SpawnedWorkers::ReportHardwareFaults(std::function<void()> done) {
  // A job that has succeeded is not to wait for a driver.
  if (!hardware_ ||
      std::ranges::all_of(watched_->workers, [](const WatchedWorker& worker) {
        return worker.exit_status == 0;
      })) {
    return done();
  }
  hardware_->Collect(
      [this, done = std::move(done)](const std::vector<HardwareFault>& faults) {
        using proto::HardwareReport;
        std::vector<HardwareReport> reports;
        for (const HardwareFault& fault : faults) {
          HardwareReport& report = reports.emplace_back();
          report.set_text(Printable(fault.text));
          report.set_severity(fault.severity == HardwareFault::kUnusable
                                  ? HardwareReport::UNUSABLE
                              : fault.severity == HardwareFault::kSuspect
                                  ? HardwareReport::SUSPECT
                                  : HardwareReport::NOTE);
        }
        agent_->OnHardwareFaults(reports);
        done();
      });
}

SignsOfLife SpawnedWorkers::LookAt(uint32_t local_rank) {
  SignsOfLife signs = processes_[local_rank].Look();
  if (writes_) signs.writing_until = writes_->KnownWritingUntil(local_rank);
  return signs;
}

StartUpProgress SpawnedWorkers::LookAtStartUp(uint32_t local_rank) {
  const pid_t importing = preloader_ ? preloader_->importing_pid() : 0;
  const pid_t pid = importing != 0 ? importing : PidOf(local_rank);
  if (pid == 0) return {};
  return ReadStartUpProgress(pid, importing != 0, folders_.scratch());
}

absl::Time SpawnedWorkers::LastImportOutput() {
  return preloader_ ? preloader_->last_output() : absl::InfinitePast();
}

void SpawnedWorkers::CollectStacks() {
  if (preloader_ && preloader_->importing_pid() != 0) {
    return CollectStackOfImport();
  }
  std::map<uint32_t, pid_t> pids;
  for (uint32_t local_rank = 0; local_rank < processes_.size(); ++local_rank) {
    if (const pid_t pid = PidOf(local_rank)) {
      pids[first_rank_ + local_rank] = pid;
    }
  }
  TakeStacks(pids, [this](std::vector<proto::NodeStatus::Stack> stacks) {
    agent_->OnStacks(std::move(stacks));
  });
}

// All of this node's ranks wait for the import, so its stack is shown as
// theirs.
void SpawnedWorkers::CollectStackOfImport() {
  preloader_->OnHung();
  TakeStacks({{first_rank_, preloader_->importing_pid()}},
             [this](std::vector<proto::NodeStatus::Stack> stacks) {
               for (uint32_t i = 1; i < options_.self().workers(); ++i) {
                 stacks.front().add_ranks(first_rank_ + i);
               }
               agent_->OnStacks(std::move(stacks));
             });
}

void SpawnedWorkers::CollectAwaitedStacks(const proto::AwaitedStacks& request) {
  std::map<uint32_t, pid_t> pids;
  for (const uint32_t rank : request.ranks()) {
    if (const pid_t pid = PidOf(rank - first_rank_)) pids[rank] = pid;
  }
  TakeStacks(pids, [this, request](std::vector<NodeStatus::Stack> stacks) {
    proto::AwaitedStacks answer = request;
    answer.mutable_stacks()->Add(stacks.begin(), stacks.end());
    agent_->OnAwaitedStacks(std::move(answer));
  });
}

// The probe needs no tool and no right to trace, so it is asked first.
void SpawnedWorkers::TakeStacks(const std::map<uint32_t, pid_t>& pids_by_rank,
                                OnStacks done) {
  auto ask_tools = [this, pids_by_rank, first_rank = first_rank_,
                    done = std::move(done)](const CallSocket::Stacks& probed) {
    std::map<uint32_t, std::string> known;
    for (const auto& [local_rank, text] : probed)
      known[first_rank + local_rank] = text;
    muster::CollectStacks(loop_, keeper_, options_.environment, pids_by_rank,
                          std::move(known), done);
  };
  if (!calls_) return ask_tools({});
  std::set<uint32_t> local_ranks;
  for (const auto& [rank, pid] : pids_by_rank)
    local_ranks.insert(rank - first_rank_);
  calls_->AskForStacks(local_ranks, std::move(ask_tools));
}

}  // namespace muster
