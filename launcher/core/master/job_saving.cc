// A standing master saves a job at each round, start, stop and verdict. After a
// restart it has its old id, so to the nodes only a connection has broken.
#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "launcher/core/master/job.h"
#include "proto/state.pb.h"

namespace muster {
namespace {

// The nodes dial again within this time.
constexpr absl::Duration kReturnTime = absl::Milliseconds(500);

// The clock starts anew with the machine.
absl::Time PastTime(int64_t saved_us, absl::Time now) {
  return std::min(absl::FromUnixMicros(saved_us), now);
}

}  // namespace

void Job::SaveIfChanged() {
  if (!has_begun()) return;
  const std::string stage = absl::StrCat(
      latest_round_.round(), " ", generations_, " ", conclusion_.serial(), " ",
      generation_ ? generation_->trigger() : 0, " ", stop_sent_);
  if (std::exchange(saved_stage_, stage) == stage) return;

  proto::SavedJob saved;
  *saved.mutable_rules() = rules_;
  saved.set_times_restored(times_restored_);
  saved.set_began_us(absl::ToUnixMicros(began_));
  saved.set_generations(generations_);
  saved.set_restarts_used(restarts_used_);
  *saved.mutable_latest_round() = latest_round_;
  *saved.mutable_conclusion() = conclusion_;
  if (generation_) {
    proto::SavedJob::Running& running = *saved.mutable_running();
    running.set_started_us(absl::ToUnixMicros(generation_->started_at()));
    for (const Generation::Member& member : generation_->members()) {
      proto::SavedJob::Member& entry = *running.add_members();
      *entry.mutable_start() = member.start;
      proto::Hello& hello = *entry.mutable_hello();
      hello.set_node_id(member.id);
      hello.set_host(member.host);
      hello.set_machine(member.machine);
      hello.set_workers(member.workers);
    }
    if (const auto& stop = generation_->stop()) {
      *running.mutable_stop() = *stop;
      running.set_trigger(generation_->trigger());
      running.set_trigger_detail(generation_->trigger_detail());
    }
  }
  identity_.storage->Write({.kind = Record::Kind::kJob,
                            .head = saved.SerializeAsString(),
                            .lasting = true});
}

// A node that has finished may be gone by the time of a restart.
void Job::SaveEnding(const NodeRecord& node) const {
  if (identity_.storage == nullptr) return;
  identity_.storage->Write({.kind = Record::Kind::kEnding,
                            .name = absl::StrCat(node.id()),
                            .head = node.status.SerializeAsString()});
}

bool Job::RestoreEnding(const Record& record, absl::Time now) {
  NodeId id = 0;
  proto::NodeStatus status;
  if (!absl::SimpleAtoi(record.name, &id) || !roster_.contains(id) ||
      !status.ParseFromString(record.head))
    return false;
  NodeRecord& node = roster_.at(id);
  node.status = std::move(status);
  OnStatus(node, now);
  return true;
}

bool Job::Restore(const proto::SavedJob& saved,
                  const std::vector<Record>& records, absl::Time now) {
  times_restored_ = saved.times_restored() + 1;
  keys_.BeginRun(times_restored_);
  began_ = PastTime(saved.began_us(), now);
  generations_ = saved.generations();
  restarts_used_ = saved.restarts_used();
  latest_round_ = saved.latest_round();
  conclusion_ = saved.conclusion();
  closed_ = conclusion_.verdict().final();
  if (conclusion_.has_verdict()) {
    verdicts_.emplace_back(conclusion_.verdict()).clear_stacks();
  }
  if (closed_ && identity_.observer != nullptr) {
    identity_.observer->OnEndedBefore();
  }
  no_round_before_ = now + kReturnTime;
  if (!saved.running().members().empty()) RestoreGeneration(saved, now);

  // Keys come before the calls that read them.
  for (const Record& record : records) {
    if (record.kind == Record::Kind::kKey && !keys_.Restore(record)) {
      return false;
    }
  }
  for (const Record& record : records) {
    if (record.kind == Record::Kind::kEnding) {
      if (!RestoreEnding(record, now)) return false;
    } else if (record.kind != Record::Kind::kKey &&
               record.kind != Record::Kind::kJob &&
               !(exchange_ && exchange_->Restore(record))) {
      return false;
    }
  }
  SaveIfChanged();
  alarm_.RingNow();
  return true;
}

// Each member gets a whole lease to come back in, which also outlasts every
// lease of the last run.
void Job::RestoreGeneration(const proto::SavedJob& saved, absl::Time now) {
  const proto::SavedJob::Running& running = saved.running();
  std::vector<NodeRecord*> members;
  std::vector<proto::Start> starts;
  for (const proto::SavedJob::Member& member : running.members()) {
    members.push_back(&(roster_[member.hello().node_id()] = {
                            .hello = member.hello(),
                            .last_heard = now,
                            .closed_at = now,
                            .last_node_rank = member.start().node_rank()}));
    starts.push_back(member.start());
    former_hosts_.push_back(member.hello().host());
  }
  Generation& generation = generation_.emplace(
      members, std::move(starts), PastTime(running.started_us(), now));
  if (running.has_stop()) {
    generation.ResumeStop(running.trigger(), running.trigger_detail(),
                          running.stop());
  }
  OpenExchange(generation);
  if (identity_.observer != nullptr) {
    identity_.observer->OnGenerationResumed(generation.members().front().start);
  }
}

}  // namespace muster
