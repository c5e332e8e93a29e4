#include "worker/group_call.h"

#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "common/host_list.h"
#include "common/status_macros.h"
#include "worker/collectives/arguments.h"
#include "worker/core/polling.h"
#include "worker/nccl/gpu.h"

namespace muster::worker {
namespace {

std::once_flag cuda_began;
std::once_flag nccl_began;

// Records an event on the caller's stream. Null if there is no GPU: connecting
// then reports that to all ranks. Returns InvalidArgument only for a stream
// that is capturing a graph.
absl::StatusOr<StreamOrderer> MarkCallersStream(const Job& job, void* stream) {
  const absl::StatusOr<int> device = ChooseDevice(job.placement().device);
  if (!device.ok()) return StreamOrderer();
  ASSIGN_OR_RETURN(const CudaLibrary* cuda, LoadCuda());
  RETURN_IF_ERROR(SelectDevice(*cuda, *device));
  std::call_once(cuda_began, RenewExitHandler);
  RETURN_IF_ERROR(CheckNotCapturing(*cuda, stream));
  ASSIGN_OR_RETURN(Event mark, Event::Record(*cuda, *device, stream));
  return StreamOrderer(std::move(mark));
}

// Makes the call come after the `earlier` works: waits here until they are
// placed, and then makes its stream wait for them.
absl::Status OrderAfter(const std::shared_ptr<GpuOrder::Works>& earlier,
                        Call& call) {
  if (earlier->empty()) return absl::OkStatus();
  for (const auto& work : *earlier) {
    RETURN_IF_ERROR(AwaitTurn(call, [&] { return work->placed(); }));
  }
  call.after_caller = [earlier,
                       caller = std::move(call.after_caller)](void* stream) {
    for (const auto& work : *earlier) RETURN_IF_ERROR(work->Precede(stream));
    return caller ? caller(stream) : absl::OkStatus();
  };
  return absl::OkStatus();
}

// Makes the task depend on the result of another work.
void RunAfter(const std::shared_ptr<Work>& first, Task& task) {
  task.run = [first, run = std::move(task.run),
              skip = task.skip](const Call& call) {
    absl::Status status;
    {
      const Failure::Listener listener(
          call.failure, [&](const absl::Status& why) { first->Cancel(why); });
      while (call.PollEarlier() &&
             !first->Wait(Clock::now() + Milliseconds(1))) {
      }
      status = first->Wait();
    }
    if (status.ok()) return run(call);
    // A mismatch is known to all ranks, and leaves them in step. After any
    // other error, the others may have run a call that this rank skips.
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
  const GroupMembers& members = group->members();
  if (members.own_position() >= 0) return GroupCall(membership, group, options);
  return Invalid("Rank %d is not in this group, whose ranks are %s.",
                 members.own_rank(),
                 FoldNumbers({members.ranks().begin(), members.ranks().end()}));
}

GroupCall GroupCall::OnPair(std::shared_ptr<Membership> membership,
                            std::shared_ptr<Group> pair,
                            const CallOptions& options) {
  GroupCall call(std::move(membership), std::move(pair), options);
  call.is_transfer_ = true;
  return call;
}

absl::Status GroupCall::Run(absl::StatusOr<Operation> plan,
                            muster_memory memory, Group::Checking checking) {
  if (options_.check) checking = Group::Checking::kFirst;
  const bool on_gpu = memory == MUSTER_GPU;
  StreamOrderer after_caller;
  if (on_gpu) {
    auto mark = MarkCallersStream(membership_->job, options_.stream);
    // The other ranks are not told: during a graph capture, the call does not
    // count as made.
    if (absl::IsInvalidArgument(mark.status())) return mark.status();
    if (mark.ok()) {
      after_caller = *std::move(mark);
    } else if (plan.ok()) {
      plan = mark.status();
    }
  }
  if (!plan.ok()) {
    // With an invalid memory kind, we cannot tell on which back end the other
    // ranks wait, so the error stays on this rank.
    if (!membership_->checks && (checking == Group::Checking::kDefault ||
                                 !CheckMemoryKind(memory).ok())) {
      return plan.status();
    }
    plan = Operation{{.refusal = std::string(plan.status().message())}};
  }
  plan->is_compared = membership_->checks;
  if (on_gpu) {
    return RunOnGpu(*std::move(plan), checking, std::move(after_caller));
  }
  const auto operation = std::make_shared<Operation>(*std::move(plan));
  const auto run = [=, group = group_](const Call& call) {
    return group->Run(*operation, memory, checking,
                      {call.deadline, call.failure});
  };
  return Submit(group_->queue(),
                WorkFor(operation->signature, CallLog::Order::kHost,
                        TaskFor(memory, run)));
}

absl::Status GroupCall::RunOnGpu(Operation planned, Group::Checking checking,
                                 StreamOrderer after_caller) {
  const auto operation = std::make_shared<Operation>(std::move(planned));
  const auto earlier = std::make_shared<GpuOrder::Works>();
  Groups& groups = membership_->groups;
  GpuOrder& order = groups.gpu_order();
  std::unique_lock held = order.Lock();
  const auto cancel_earlier = [&order, number = order.last_number(),
                               id = members().id()](const absl::Status& cause) {
    order.CancelUpTo(number, id, cause);
  };
  const auto run = [=, group = group_, after_caller = std::move(after_caller),
                    has_handle = options_.work != nullptr](Call call) {
    call.after_caller = after_caller;
    call.cancel_earlier = cancel_earlier;
    if (!has_handle) {
      call.on_launched = nullptr;
      call.finish_later = nullptr;
    }
    // Launching a call past its deadline would only abort the calls before it.
    const bool is_late = call.deadline.Passed() && call.PollEarlier();
    absl::Status status =
        is_late ? StillQueued(call.deadline) : OrderAfter(earlier, call);
    if (!status.ok()) return group->Break(MUSTER_GPU, std::move(status));
    status = group->Run(*operation, MUSTER_GPU, checking, std::move(call));
    std::call_once(nccl_began, RenewExitHandler);
    return status;
  };
  std::optional<GpuOrder::TransferBuffer> transfer;
  if (is_transfer_) {
    transfer = {
        operation->buffers.empty() ? ConstBytes() : operation->buffers[0],
        members().own_position() == 1};
  }
  auto work = WorkFor(operation->signature, CallLog::Order::kGpu,
                      TaskFor(MUSTER_GPU, run));
  *earlier = order.Add(work, members().id(), transfer);
  return Submit(is_transfer_ ? group_->queue() : groups.gpu_queue(),
                std::move(work), std::move(held));
}

Task GroupCall::TaskFor(muster_memory memory,
                        std::function<absl::Status(const Call&)> run) const {
  return {.run = std::move(run),
          .skip = [memory, group = group_](const absl::Status& cause) {
            group->Break(memory, cause).IgnoreError();
          }};
}

absl::Status GroupCall::RunOnHost(
    const CallSignature& signature,
    std::function<absl::Status(Group&, Groups&, const Call&)> run) {
  const auto skip = [group = group_](const absl::Status& cause) {
    group->MissMeeting(cause);
  };
  const auto meet = [group = group_, &groups = membership_->groups,
                     run = std::move(run)](const Call& call) {
    return run(*group, groups, call);
  };
  return Submit(group_->queue(), WorkFor(signature, CallLog::Order::kMeeting,
                                         {.run = meet, .skip = skip}));
}

std::shared_ptr<Work> GroupCall::WorkFor(const CallSignature& signature,
                                         CallLog::Order order, Task task) {
  if (membership_->checks) {
    const auto check = WorkInJob(
        membership_, options_, {[signature, group = group_](const Call& call) {
          return group->Compare(signature, "check", call);
        }});
    group_->check_queue().Enqueue(check);
    RunAfter(check, task);
  }
  if (membership_->log != nullptr) Log(order, task);
  return WorkInJob(membership_, options_, std::move(task));
}

void GroupCall::Log(CallLog::Order order, Task& task) {
  CallLog& log = *membership_->log;
  std::shared_ptr<CallLog::Entry> entry;
  if (is_transfer_) {
    entry = log.BeginTransfer(members());
    if (options_.work == nullptr) entry->NoteWait(Clock::time_point::max());
    logged_transfer_ = entry;
  } else {
    CallLog::Collective call = {.function = options_.call,
                                .on_gpu = order == CallLog::Order::kGpu};
    if (equal_buffer_) {
      call.type = NameOf(equal_buffer_->dtype);
      call.elements = equal_buffer_->count;
    }
    // The comparison pairs calls of all kinds, in one order.
    entry =
        log.Begin({group_, &members()},
                  membership_->checks ? CallLog::Order::kHost : order, call);
  }
  task.run = [entry = std::move(entry), run = std::move(task.run),
              may_repeat =
                  order == CallLog::Order::kMeeting](const Call& call) {
    absl::Status status = run(call);
    // The others pair up with this rank's next try.
    if (may_repeat && absl::IsDeadlineExceeded(status)) entry->Withdraw();
    return status;
  };
}

absl::Status GroupCall::Submit(WorkQueue& queue, std::shared_ptr<Work> work,
                               std::unique_lock<std::mutex> held) {
  RETURN_IF_ERROR(Perform(options_, queue, std::move(work), std::move(held)));
  if (options_.work != nullptr) (*options_.work)->transfer = logged_transfer_;
  return absl::OkStatus();
}

}  // namespace muster::worker
