// The collectives on buffers and objects of muster/collectives.h.
#include <span>
#include <utility>

#include "common/status_macros.h"
#include "muster/muster.h"
#include "worker/collectives/buffers.h"
#include "worker/collectives/objects.h"
#include "worker/group_call.h"

namespace muster::worker {
namespace {

using Checking = Group::Checking;
using Plan = absl::StatusOr<Operation>;

muster_memory MemoryOf(const muster_buffer* buffer) {
  return buffer == nullptr ? muster_memory{} : buffer->memory;
}

Plan PlanUnlessRefused(const GroupCall& call, const CallOptions& options,
                       absl::FunctionRef<Plan(const GroupMembers&)> plan) {
  return options.refusal.empty() ? plan(call.members())
                                 : Invalid("%s", options.refusal);
}

absl::Status RunPlan(GroupCall call, const CallOptions& options,
                     muster_memory memory, Checking checking,
                     absl::FunctionRef<Plan(const GroupMembers&)> plan) {
  return call.Run(PlanUnlessRefused(call, options, plan), memory, checking);
}

// `sample` is a buffer that every rank passes; its memory selects the back end.
muster_code OnBuffers(const char* name, muster_group group,
                      const muster_options* options,
                      const muster_buffer* sample,
                      absl::FunctionRef<Plan(const GroupMembers&)> plan,
                      Checking checking = Checking::kDefault) {
  return WithOptions(name, options, [&](const CallOptions& checked) {
    ASSIGN_OR_RETURN(const GroupCall call, GroupCall::On(group, checked));
    return RunPlan(call, checked, MemoryOf(sample), checking, plan);
  });
}

// For a call in which `sample` has the same size and type on every rank.
muster_code OnEqualBuffers(const char* name, muster_group group,
                           const muster_options* options,
                           const muster_buffer* sample,
                           absl::FunctionRef<Plan(const GroupMembers&)> plan) {
  return WithOptions(name, options, [&](const CallOptions& checked) {
    ASSIGN_OR_RETURN(GroupCall call, GroupCall::On(group, checked));
    Plan planned = PlanUnlessRefused(call, checked, plan);
    if (planned.ok()) call.NoteEqualBuffer(*sample);
    return call.Run(std::move(planned), MemoryOf(sample), Checking::kDefault);
  });
}

muster_code OnObjects(
    const char* name, muster_group group, const muster_options* options,
    muster_memory via,
    absl::FunctionRef<Plan(const GroupMembers&, const ObjectSettings&)> plan) {
  return WithOptions(name, options, [&](const CallOptions& checked) {
    ASSIGN_OR_RETURN(GroupCall call, GroupCall::On(group, checked));
    RETURN_IF_ERROR(CheckMemoryKind(via));
    Plan planned = plan(call.members(), {.via = via,
                                         .codec = checked.codec,
                                         .limit = checked.max_object_bytes,
                                         .refusal = checked.refusal});
    if (planned.ok()) planned->is_slow_to_launch = true;
    return call.Run(std::move(planned), via, Checking::kDefault);
  });
}

muster_code OnPair(const char* name, const muster_buffer* buffer, int src,
                   int dst, const muster_options* options) {
  return WithOptions(name, options, [&](const CallOptions& checked) {
    ASSIGN_OR_RETURN(const auto membership, CurrentMembership());
    const muster_memory memory = MemoryOf(buffer);
    ASSIGN_OR_RETURN(const auto pair,
                     membership->groups.ForTransfer(src, dst, memory));
    // On the host, a bad argument fails the peer's call too.
    return RunPlan(
        GroupCall::OnPair(membership, pair, checked), checked, memory,
        memory == MUSTER_HOST ? Checking::kFirst : Checking::kDefault,
        [&](const GroupMembers& members) {
          return PlanTransfer(members, buffer, src, dst);
        });
  });
}

template <typename T>
std::span<T> ArrayAt(T* first, size_t count) {
  return {first, first == nullptr ? 0 : count};
}

}  // namespace

extern "C" {

muster_code muster_all_reduce(muster_group group, const muster_buffer* input,
                              const muster_buffer* output, muster_op op,
                              const muster_options* options) {
  return OnEqualBuffers(
      __func__, group, options, input,
      [&](const GroupMembers&) { return PlanAllReduce(input, output, op); });
}

muster_code muster_reduce(muster_group group, const muster_buffer* input,
                          const muster_buffer* output, muster_op op, int dst,
                          const muster_options* options) {
  return OnEqualBuffers(__func__, group, options, input,
                        [&](const GroupMembers& members) {
                          return PlanReduce(members, input, output, op, dst);
                        });
}

muster_code muster_broadcast(muster_group group, const muster_buffer* buffer,
                             int src, const muster_options* options) {
  return OnEqualBuffers(__func__, group, options, buffer,
                        [&](const GroupMembers& members) {
                          return PlanBroadcast(members, buffer, src);
                        });
}

muster_code muster_scatter(muster_group group, const muster_buffer* inputs,
                           size_t count, const muster_buffer* output, int src,
                           const muster_options* options) {
  const auto plan = [&](const GroupMembers& members) {
    return PlanScatter(members, {inputs, count}, output, src);
  };
  return OnBuffers(__func__, group, options, output, plan, Checking::kFirst);
}

muster_code muster_gather(muster_group group, const muster_buffer* input,
                          const muster_buffer* outputs, size_t count, int dst,
                          const muster_options* options) {
  const auto plan = [&](const GroupMembers& members) {
    return PlanGather(members, input, {outputs, count}, dst);
  };
  return OnBuffers(__func__, group, options, input, plan, Checking::kFirst);
}

muster_code muster_all_gather(muster_group group, const muster_buffer* input,
                              const muster_buffer* outputs, size_t count,
                              const muster_options* options) {
  return OnBuffers(__func__, group, options, input,
                   [&](const GroupMembers& members) {
                     return PlanAllGather(members, input, {outputs, count});
                   });
}

muster_code muster_reduce_scatter(muster_group group,
                                  const muster_buffer* inputs, size_t count,
                                  const muster_buffer* output, muster_op op,
                                  const muster_options* options) {
  return OnBuffers(
      __func__, group, options, output, [&](const GroupMembers& members) {
        return PlanReduceScatter(members, {inputs, count}, output, op);
      });
}

muster_code muster_all_to_all(muster_group group, const muster_buffer* inputs,
                              size_t input_count, const muster_buffer* outputs,
                              size_t output_count,
                              const muster_options* options) {
  const muster_buffer* sample = input_count == 0 ? nullptr : inputs;
  return OnBuffers(__func__, group, options, sample,
                   [&](const GroupMembers& members) {
                     return PlanAllToAll(members, {inputs, input_count},
                                         {outputs, output_count});
                   });
}

muster_code muster_send(const muster_buffer* input, int dst,
                        const muster_options* options) {
  return OnPair(__func__, input, muster_rank(), dst, options);
}

muster_code muster_receive(const muster_buffer* output, int src,
                           const muster_options* options) {
  return OnPair(__func__, output, src, muster_rank(), options);
}

muster_code muster_scatter_object(muster_group group,
                                  const muster_bytes* objects, size_t count,
                                  muster_bytes* result, int src,
                                  muster_memory via,
                                  const muster_options* options) {
  return OnObjects(
      __func__, group, options, via,
      [&](const GroupMembers& members, const ObjectSettings& settings) {
        return PlanScatterObject(members, ArrayAt(objects, count), result, src,
                                 settings);
      });
}

muster_code muster_broadcast_object(muster_group group,
                                    const muster_bytes* object,
                                    muster_bytes* result, int src,
                                    muster_memory via,
                                    const muster_options* options) {
  return OnObjects(
      __func__, group, options, via,
      [&](const GroupMembers& members, const ObjectSettings& settings) {
        return PlanBroadcastObject(members, object, result, src, settings);
      });
}

muster_code muster_gather_object(muster_group group, const muster_bytes* object,
                                 muster_bytes* results, size_t count, int dst,
                                 muster_memory via,
                                 const muster_options* options) {
  return OnObjects(
      __func__, group, options, via,
      [&](const GroupMembers& members, const ObjectSettings& settings) {
        return PlanGatherObject(members, object, ArrayAt(results, count), dst,
                                settings);
      });
}

muster_code muster_all_gather_object(muster_group group,
                                     const muster_bytes* object,
                                     muster_bytes* results, size_t count,
                                     muster_memory via,
                                     const muster_options* options) {
  return OnObjects(
      __func__, group, options, via,
      [&](const GroupMembers& members, const ObjectSettings& settings) {
        return PlanGatherObject(members, object, ArrayAt(results, count),
                                std::nullopt, settings);
      });
}

}  // extern "C"

}  // namespace muster::worker
