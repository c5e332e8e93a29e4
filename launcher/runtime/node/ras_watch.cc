#include "launcher/runtime/node/ras_watch.h"

#include <algorithm>
#include <utility>

#include "launcher/base/event/background.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/process/process_table.h"
#include "launcher/runtime/ras/ras_client.h"

namespace muster {
namespace {

constexpr absl::Duration kLeastInterval = absl::Seconds(5);
constexpr absl::Duration kIntervalPerNode = absl::Milliseconds(250);
constexpr absl::Duration kAnswerTime = absl::Seconds(10);

}  // namespace

RasWatch::RasWatch(Loop& loop, const Environment& environment,
                   const CallSocket& socket, uint32_t nodes, uint32_t workers,
                   std::function<pid_t(uint32_t)> pid_of,
                   CallSocket::OnSample on_sample)
    : loop_(loop),
      environment_(environment),
      socket_(socket),
      interval_(std::max(kLeastInterval, kIntervalPerNode * nodes)),
      pid_of_(std::move(pid_of)),
      on_sample_(std::move(on_sample)),
      workers_(workers),
      timer_(loop, [this] { Ask(); }) {
  timer_.Start(interval_);
}

void RasWatch::Ask() {
  if (socket_.was_used()) return;
  std::map<pid_t, uint32_t> local_ranks;
  std::vector<pid_t> pids;
  for (uint32_t local_rank = 0; local_rank < workers_.size(); ++local_rank) {
    const pid_t pid = pid_of_(local_rank);
    if (pid == 0) continue;
    for (const ProcessInfo& process : Subtree(pid)) {
      local_ranks[process.id.pid] = local_rank;
      pids.push_back(process.id.pid);
    }
  }
  InBackground(
      loop_,
      [pids, environment = environment_] {
        return AskRas(pids, environment, kAnswerTime);
      },
      [this, local_ranks, alive = std::weak_ptr(alive_)](const auto& answer) {
        if (alive.expired() || socket_.was_used()) return;
        std::map<uint32_t, std::vector<RasGroup>> by_rank;
        for (const auto& [pid, groups] : answer) {
          std::vector<RasGroup>& all = by_rank[local_ranks.at(pid)];
          all.insert(all.end(), groups.begin(), groups.end());
        }
        for (const auto& [local_rank, groups] : by_rank)
          OnAnswer(local_rank, groups);
        timer_.Start(interval_);
      });
}

// RAS counts what has been launched. A collective cannot have ended if a member
// has yet to launch it.
void RasWatch::OnAnswer(uint32_t local_rank,
                        const std::vector<RasGroup>& groups) {
  CallSample sample{.source = CallSample::Source::kRas,
                    .lifetime = 2 * interval_ + kAnswerTime};
  std::map<std::string, uint64_t> begun;
  for (const RasGroup& group : groups) {
    if (!begun.try_emplace(group.name, group.begun).second) continue;
    if (group.begun > group.reached_by_all) {
      proto::CallSummary::Call& call = sample.calls.emplace_back();
      call.set_group(sample.groups.size());
      call.set_number(group.reached_by_all + 1);
      if (group.begun == call.number())
        call.set_operation(Printable(group.operation));
    }
    CallSample::Group& added = sample.groups.emplace_back();
    added.begun = group.begun;
    added.identity.set_name(Printable(group.name));
    added.identity.set_size(group.size);
  }
  Worker& worker = workers_[local_rank];
  worker.still =
      worker.begun == begun ? worker.still + interval_ : absl::ZeroDuration();
  worker.begun = std::move(begun);
  sample.still = worker.still;
  on_sample_(local_rank, std::move(sample));
}

}  // namespace muster
