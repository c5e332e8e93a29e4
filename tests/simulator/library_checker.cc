#include "tests/simulator/library_checker.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"

namespace muster::simulator {
namespace {

using proto::StoreRequest;

enum Step : uint32_t { kAddForJob, kLock, kAdd, kUnlock, kMeet, kSteps };

std::string MeetingValue(GenerationId id, uint32_t rank, uint32_t number) {
  return absl::StrCat(id.second, " ", rank, " ", number);
}

}  // namespace

void LibraryChecker::OnMasterSays(uint64_t master_id, const proto::Hello& hello,
                                  const proto::MasterMessage& message) {
  if (!message.has_welcome() && !message.has_start()) return;
  Master& master = masters_[master_id];
  if (message.has_start() && !master.highest) {
    // Of two stores that masters began in ignorance of each other, either may
    // win.
    master.highest =
        master.told.size() == 1
            ? Promise{master.told.begin()->first, master.told.begin()->second}
            : Promise{master_id, 0};
  }
  const auto witness = witnesses_.find(hello.node_id());
  if (witness == witnesses_.end()) return;
  const Promise promise = witness->second;
  if (!CanReform(rules_, hello.restarts_used())) {
    witnesses_.erase(witness);
  } else if (!master.highest) {
    master.told[promise.store] =
        std::max(master.told[promise.store], promise.value);
  } else if (master.highest->store != promise.store ||
             master.highest->value < promise.value) {
    witnesses_.erase(witness);  // it came too late, and is told to forget
  }
}

void LibraryChecker::OnWorkersStart(GenerationId id,
                                    const proto::Start& start) {
  const int64_t floor =
      rules_.failover() ? highest_by_origin_[checker_.OriginOfMaster(id.first)]
                        : masters_[id.first].highest.value_or(Promise()).value;
  generations_.try_emplace(id, Generation{.start = start, .job_floor = floor});
}

void LibraryChecker::OnWorkerEnd(GenerationId id, uint32_t rank) {
  std::optional<uint32_t>& holder = generations_.at(id).lock_holder;
  if (holder == rank) holder.reset();
}

void LibraryChecker::AddPass(GenerationId id) {
  if (!generations_.contains(id)) return;
  ++generations_.at(id).passes;
  generations_.at(id).successes = 0;
}

bool LibraryChecker::PassSucceeded(GenerationId id) const {
  const Generation& generation = generations_.at(id);
  return generation.successes == kSteps * generation.start.world_size();
}

std::optional<proto::WorkerRequest> LibraryChecker::NextCall(GenerationId id,
                                                             uint32_t rank,
                                                             uint32_t number) {
  Generation& generation = generations_.at(id);
  if (number == generation.passes * kSteps) return std::nullopt;
  proto::WorkerRequest request;
  request.set_id(number + 1);
  const uint32_t step = number % kSteps;
  if (step == kMeet) {
    request.mutable_meet()->set_name("meeting");
    request.mutable_meet()->set_value(MeetingValue(id, rank, number));
    return request;
  }
  StoreRequest& store = *request.mutable_store();
  store.set_name(step == kAddForJob ? "job" : "generation");
  store.set_for_job(step == kAddForJob);
  store.set_wait(step == kLock);
  if (step == kAddForJob || step == kAdd) {
    store.set_operation(StoreRequest::ADD);
    store.set_amount(1);
    ++(step == kAdd ? generation.adds : job_adds_);
  } else {
    store.set_operation(step == kLock ? StoreRequest::LOCK
                                      : StoreRequest::UNLOCK);
  }
  if (step == kUnlock) OnWorkerEnd(id, rank);
  return request;
}

void LibraryChecker::OnAnswer(GenerationId id, uint32_t rank, uint32_t number,
                              const proto::WorkerReply& reply) {
  checker_.Require(reply.id() == number + 1, "a call got another's answer");
  if (reply.error_code() != 0) return;
  Generation& generation = generations_.at(id);
  if (number / kSteps + 1 == generation.passes) ++generation.successes;
  const int64_t sum = reply.store().number();
  const uint32_t step = number % kSteps;
  if (step == kAddForJob) {
    OnJobSum(id, sum);
  } else if (step == kLock) {
    checker_.Require(!std::exchange(generation.lock_holder, rank),
                     "a lock has two holders");
  } else if (step == kAdd) {
    checker_.Require(
        sum <= generation.adds,
        "a store call acted twice, or a key outlived its generation");
    checker_.Require(generation.sums.insert(sum).second,
                     "an acknowledged write was lost");
  } else if (step == kMeet) {
    bool whole =
        std::cmp_equal(reply.values_size(), generation.start.world_size());
    for (int i = 0; whole && i < reply.values_size(); ++i) {
      whole = reply.values(i) == MeetingValue(id, i, number);
    }
    checker_.Require(whole, "a meeting ended without every rank's value");
  }
}

void LibraryChecker::OnJobSum(GenerationId id, int64_t sum) {
  Generation& generation = generations_.at(id);
  checker_.Require(sum <= job_adds_, "a store call acted twice");
  checker_.Require(generation.job_sums.insert(sum).second,
                   "an acknowledged write was lost");
  checker_.Require(sum > generation.job_floor,
                   "the job went on without an acknowledged key");
  if (rules_.failover()) {
    int64_t& highest = highest_by_origin_[checker_.OriginOfMaster(id.first)];
    highest = std::max(highest, sum);
  } else if (std::optional<Promise>& highest = masters_[id.first].highest) {
    highest->value = std::max(highest->value, sum);
    if (!CanReform(rules_, generation.start.restarts_used())) return;
    for (const NodeId node : checker_.RunningNodes(id))
      witnesses_[node] = *highest;
  }
}

}  // namespace muster::simulator
