#include "worker/collectives/group.h"

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "worker/core/hash.h"
#include "worker/core/polling.h"
#include "worker/gloo/backend.h"
#include "worker/gloo/host_backend.h"
#include "worker/nccl/backend.h"

namespace muster::worker {
namespace {

constexpr std::chrono::seconds kTimeToCompare(2);

absl::Status Repeated(const absl::Status& cause) {
  return {cause.code(),
          absl::StrCat("An earlier call failed: ", cause.message())};
}

absl::StatusOr<std::unique_ptr<Backend>> Connect(Job& job,
                                                 const GroupMembers& members,
                                                 muster_memory memory,
                                                 const Call& call) {
  if (memory == MUSTER_GPU) return ConnectNccl(job, members, call);
  if (members.size() == 1) return MakeSingleRankBackend();
  return ConnectGloo(job, members, call);
}

}  // namespace

absl::Status Group::Run(const Operation& operation, muster_memory memory,
                        Checking checking, Call call) {
  Link& link = LinkFor(memory);
  if (absl::Status cause = call.failure.status(); !cause.ok()) {
    return Break(memory, std::move(cause));
  }
  RETURN_IF_ERROR(link.broken);
  // Each of these cases blocks for long without polling the earlier calls on
  // the GPU, so let those end first.
  if (link.backend == nullptr || operation.is_slow_to_launch ||
      checking == Checking::kFirst) {
    if (absl::Status cause = AwaitEarlier(call); !cause.ok()) {
      return Break(memory, std::move(cause));
    }
    RETURN_IF_ERROR(link.broken);
  }
  if (link.backend == nullptr) {
    auto connected = Connect(job_, members_, memory, call);
    if (!connected.ok()) return Break(memory, connected.status());
    link.backend = *std::move(connected);
  }

  const auto finish_later = call.finish_later;
  if (finish_later) {
    call.finish_later = [&](Completion completion) {
      finish_later([this, memory, completion = std::move(completion)] {
        std::optional<absl::Status> result = completion();
        if (result && !result->ok()) Break(memory, *result).IgnoreError();
        return result;
      });
    };
  }
  // An earlier call may break the link meanwhile.
  const std::shared_ptr<Backend> backend = link.backend;
  Context context = {.backend = *backend, .members = members_, .call = call};
  absl::Status status = backend->Run(call, [&] {
    for (const ConstBytes bytes : operation.buffers) {
      context.shared_error.Update(context.backend.CheckMemory(bytes));
    }
    const bool checks_first = checking == Checking::kFirst ||
                              (memory == MUSTER_HOST && members_.size() > 1);
    if (memory == MUSTER_GPU && members_.size() > 1 && !operation.is_compared &&
        (checks_first || context.shared_error.ok())) {
      CheckInBackground(operation.signature, checking);
    }
    if (checks_first) {
      ASSIGN_OR_RETURN(const bool carried, Agree(context, operation, memory));
      if (carried) return absl::OkStatus();
    }
    return context.shared_error.ok() ? operation.run(context)
                                     : absl::OkStatus();
  });
  return status.ok() ? context.shared_error : Break(memory, std::move(status));
}

// The ranks compare fingerprints through the back end. The master is asked only
// after a mismatch, to say who called what.
absl::StatusOr<bool> Group::Agree(Context& context, const Operation& operation,
                                  muster_memory memory) {
  const CallSignature refusal = {
      .refusal = std::string(context.shared_error.message())};
  const CallSignature& signature =
      context.shared_error.ok() ? operation.signature : refusal;
  ASSIGN_OR_RETURN(const Agreement agreement,
                   context.backend.Agree(
                       Fingerprint(signature, members_),
                       operation.piggyback ? &*operation.piggyback : nullptr));
  if (agreement.fits) return agreement.carried;
  context.shared_error =
      Compare(signature, memory == MUSTER_GPU ? "GPU check" : "host check",
              context.call);
  if (!context.shared_error.ok()) return false;
  return absl::FailedPreconditionError(
      "The ranks are out of step. MUSTER_CHECK=1 shows which call differs.");
}

absl::Status Group::Compare(const CallSignature& signature,
                            const std::string& meeting, const Call& call) {
  return CompareAtMaster(job_, members_, signature, meeting, call);
}

// A call that was checked first has already reported any mismatch, harmlessly.
// It gets a constant fingerprint, so that it cannot end the process here.
void Group::CheckInBackground(const CallSignature& signature,
                              Checking checking) {
  if (background_ == nullptr) {
    background_ = std::make_unique<BackgroundCheck>(job_, members_);
  }
  background_->Add(signature, checking == Checking::kFirst
                                  ? Fingerprint({.text = "checked"}, members_)
                                  : Fingerprint(signature, members_));
}

std::unique_ptr<BackgroundCheck> Group::TakeBackgroundCheck() {
  return std::move(background_);
}

absl::Status Group::Barrier(const Call& call) {
  return MeetInTurn({.name = "barrier"}, call).status();
}

absl::StatusOr<std::vector<std::string>> Group::MeetInTurn(
    const Meeting& meeting, const Call& call) {
  RETURN_IF_ERROR(missed_);
  auto values = job_.Meet(members_, meeting, call);
  if (absl::IsCancelled(values.status())) MissMeeting(values.status());
  return values;
}

void Group::MissMeeting(const absl::Status& cause) {
  missed_.Update(Repeated(cause));
}

absl::StatusOr<std::optional<GroupMembers>> Group::Split(int color, int key,
                                                         const Call& call) {
  struct Choice {
    int32_t color = -1;
    int32_t key = 0;
  };
  const uint64_t number = ++splits_;
  const Choice own = {color, key};
  ASSIGN_OR_RETURN(
      std::vector<std::string> values,
      MeetInTurn({.name = "split",
                  .value = {reinterpret_cast<const char*>(&own), sizeof own}},
                 call));
  if (color < 0) return std::nullopt;

  values = members_.ByPosition(std::move(values));
  std::vector<std::pair<int, int>> keys_and_positions;
  for (int position = 0; position < members_.size(); ++position) {
    Choice choice;
    values[position].copy(reinterpret_cast<char*>(&choice), sizeof choice);
    if (choice.color == color) {
      keys_and_positions.emplace_back(choice.key, position);
    }
  }
  std::ranges::sort(keys_and_positions);
  std::vector<int> ranks;
  ranks.reserve(keys_and_positions.size());
  for (const auto& entry : keys_and_positions) {
    ranks.push_back(members_.ranks()[entry.second]);
  }
  const std::array identity = {members_.id(), number,
                               static_cast<uint64_t>(color)};
  return GroupMembers(StableHash(identity), std::move(ranks),
                      members_.own_rank());
}

absl::Status Group::Break(muster_memory memory, absl::Status cause) {
  Link& link = LinkFor(memory);
  link.backend.reset();
  link.broken.Update(Repeated(cause));
  return cause;
}

std::shared_ptr<Work> Group::Close(muster_memory memory, const Call& call) {
  // This wait is bounded, since the earlier calls have deadlines of their own.
  for (const auto start = Clock::now(); call.PollEarlier();) Pause(start);
  Link& link = LinkFor(memory);
  if (memory == MUSTER_GPU && !link.broken.ok() && background_ != nullptr) {
    // A mismatch may be why a call failed here, so let the check find it. Wait
    // only briefly: the other ranks may never make that call.
    background_->Finish()->Wait(Clock::now() + kTimeToCompare);
    background_.reset();
  }
  auto delivery = link.backend == nullptr ? nullptr : link.backend->Close(call);
  link.backend.reset();
  link.broken = absl::InvalidArgumentError("The group has been freed.");
  return delivery;
}

}  // namespace muster::worker
