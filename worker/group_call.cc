#include "worker/group_call.h"

#include <mutex>
#include <string>
#include <utility>

#include "common/host_list.h"
#include "common/status_macros.h"
#include "worker/collectives/arguments.h"
#include "worker/nccl/gpu.h"

namespace muster::worker {
namespace {

std::once_flag cuda_began;
std::once_flag nccl_began;

// Null without a GPU, of which connecting tells all ranks.
absl::StatusOr<StreamOrderer> MarkCallersStream(const Job& job, void* stream) {
  const absl::StatusOr<int> device = ChooseDevice(job.placement().device);
  if (!device.ok()) return StreamOrderer();
  absl::StatusOr<StreamOrderer> mark = MarkStream(*device, stream);
  std::call_once(cuda_began, RenewExitHandler);
  return mark;
}

// Makes the task depend on the result of another work.
void RunAfter(const std::shared_ptr<Work>& first, Task& task) {
  task.run = [first, run = std::move(task.run),
              skip = task.skip](const Call& call) {
    absl::Status status;
    {
      const Failure::Listener listener(
          call.failure, [&](const absl::Status& why) { first->Cancel(why); });
      status = first->Wait();
    }
    if (status.ok()) return run(call);
    // Only a disagreement is known to all, and leaves them in step.
    if (skip && !absl::IsInvalidArgument(status) &&
        !absl::IsFailedPrecondition(status)) {
      skip(status);
    }
    return status;
  };
}

}  // namespace

absl::StatusOr<GroupCall> GroupCall::On(muster_group handle,
                                        const CallOptions& options) {
  ASSIGN_OR_RETURN(const auto membership, CurrentMembership());
  ASSIGN_OR_RETURN(const auto group, membership->groups.Find(handle));
  const Team& team = group->team();
  if (team.own_position() >= 0) return GroupCall(membership, group, options);
  return Invalid("Rank %d is not in this group, whose ranks are %s.",
                 team.own_rank(),
                 FoldNumbers({team.ranks().begin(), team.ranks().end()}));
}

absl::Status GroupCall::Run(absl::StatusOr<Operation> plan,
                            muster_memory memory, Group::Checking checking) {
  if (options_.check) checking = Group::Checking::kFirst;
  const bool on_gpu = memory == MUSTER_GPU;
  StreamOrderer after_caller;
  if (on_gpu && plan.ok()) {
    auto mark = MarkCallersStream(membership_->job, options_.stream);
    if (mark.ok()) {
      after_caller = *std::move(mark);
    } else {
      plan = mark.status();
    }
  }
  if (!plan.ok()) {
    // Without its memory, the back end on which the others wait is unknown.
    if (!membership_->checks &&
        (checking == Group::Checking::kNone || !CheckMemoryKind(memory).ok())) {
      return plan.status();
    }
    plan = Operation{{.refusal = std::string(plan.status().message())}};
  }
  const auto operation = std::make_shared<Operation>(*std::move(plan));
  const bool has_handle = options_.work != nullptr;
  const auto run = [=, group = group_](Call call) {
    call.after_caller = after_caller;
    if (!has_handle) call.on_launched = nullptr;
    absl::Status status = group->Run(*operation, memory, checking, call);
    if (on_gpu) std::call_once(nccl_began, RenewExitHandler);
    return status;
  };
  const auto skip = [memory, group = group_](const absl::Status& cause) {
    group->Break(memory, cause).IgnoreError();
  };
  return Submit(operation->claim,
                on_gpu ? membership_->groups.gpu_lane() : group_->lane(),
                {.run = run, .skip = skip});
}

absl::Status GroupCall::RunOnHost(
    const Claim& claim,
    std::function<absl::Status(Group&, Groups&, const Call&)> run) {
  const auto skip = [group = group_](const absl::Status& cause) {
    group->MissMeeting(cause);
  };
  const auto meet = [group = group_, &groups = membership_->groups,
                     run = std::move(run)](const Call& call) {
    return run(*group, groups, call);
  };
  return Submit(claim, group_->lane(), {.run = meet, .skip = skip});
}

absl::Status GroupCall::Submit(const Claim& claim, Lane& lane, Task task) {
  if (membership_->checks) {
    const auto check = WorkInJob(membership_, options_,
                                 {[claim, group = group_](const Call& call) {
                                   return group->Compare(claim, "check", call);
                                 }});
    group_->check_lane().Enqueue(check);
    RunAfter(check, task);
  }
  return Perform(options_, lane,
                 WorkInJob(membership_, options_, std::move(task)));
}

}  // namespace muster::worker
