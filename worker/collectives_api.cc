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

absl::Status RunPlan(GroupCall call, const CallOptions& options,
                     muster_memory memory, Checking checking,
                     absl::FunctionRef<Plan(const Team&)> plan) {
  return call.Run(options.refusal.empty() ? plan(call.team())
                                          : Invalid("%s", options.refusal),
                  memory, checking);
}

// `sample` is a buffer that every rank passes; its memory selects the back end.
muster_code OnBuffers(const char* name, muster_group group,
                      const muster_options* options,
                      const muster_buffer* sample,
                      absl::FunctionRef<Plan(const Team&)> plan,
                      Checking checking = Checking::kDefault) {
  return WithOptions(name, options, [&](const CallOptions& checked) {
    ASSIGN_OR_RETURN(const GroupCall call, GroupCall::On(group, checked));
    return RunPlan(call, checked, MemoryOf(sample), checking, plan);
  });
}

muster_code OnObjects(
    const char* name, muster_group group, const muster_options* options,
    muster_memory via,
    absl::FunctionRef<Plan(const Team&, const ObjectSettings&)> plan) {
  return WithOptions(name, options, [&](const CallOptions& checked) {
    ASSIGN_OR_RETURN(GroupCall call, GroupCall::On(group, checked));
    RETURN_IF_ERROR(CheckMemoryKind(via));
    Plan planned = plan(call.team(), {.via = via,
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
        [&](const Team& team) { return PlanTransfer(team, buffer, src, dst); });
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
  return OnBuffers(__func__, group, options, input, [&](const Team&) {
    return PlanAllReduce(input, output, op);
  });
}

muster_code muster_reduce(muster_group group, const muster_buffer* input,
                          const muster_buffer* output, muster_op op, int dst,
                          const muster_options* options) {
  return OnBuffers(__func__, group, options, input, [&](const Team& team) {
    return PlanReduce(team, input, output, op, dst);
  });
}

muster_code muster_broadcast(muster_group group, const muster_buffer* buffer,
                             int src, const muster_options* options) {
  return OnBuffers(__func__, group, options, buffer, [&](const Team& team) {
    return PlanBroadcast(team, buffer, src);
  });
}

muster_code muster_scatter(muster_group group, const muster_buffer* inputs,
                           size_t count, const muster_buffer* output, int src,
                           const muster_options* options) {
  const auto plan = [&](const Team& team) {
    return PlanScatter(team, {inputs, count}, output, src);
  };
  return OnBuffers(__func__, group, options, output, plan, Checking::kFirst);
}

muster_code muster_gather(muster_group group, const muster_buffer* input,
                          const muster_buffer* outputs, size_t count, int dst,
                          const muster_options* options) {
  const auto plan = [&](const Team& team) {
    return PlanGather(team, input, {outputs, count}, dst);
  };
  return OnBuffers(__func__, group, options, input, plan, Checking::kFirst);
}

muster_code muster_all_gather(muster_group group, const muster_buffer* input,
                              const muster_buffer* outputs, size_t count,
                              const muster_options* options) {
  return OnBuffers(__func__, group, options, input, [&](const Team& team) {
    return PlanAllGather(team, input, {outputs, count});
  });
}

muster_code muster_reduce_scatter(muster_group group,
                                  const muster_buffer* inputs, size_t count,
                                  const muster_buffer* output, muster_op op,
                                  const muster_options* options) {
  return OnBuffers(__func__, group, options, output, [&](const Team& team) {
    return PlanReduceScatter(team, {inputs, count}, output, op);
  });
}

muster_code muster_all_to_all(muster_group group, const muster_buffer* inputs,
                              size_t input_count, const muster_buffer* outputs,
                              size_t output_count,
                              const muster_options* options) {
  const muster_buffer* sample = input_count == 0 ? nullptr : inputs;
  return OnBuffers(__func__, group, options, sample, [&](const Team& team) {
    return PlanAllToAll(team, {inputs, input_count}, {outputs, output_count});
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
  return OnObjects(__func__, group, options, via,
                   [&](const Team& team, const ObjectSettings& settings) {
                     return PlanScatterObject(team, ArrayAt(objects, count),
                                              result, src, settings);
                   });
}

muster_code muster_broadcast_object(muster_group group,
                                    const muster_bytes* object,
                                    muster_bytes* result, int src,
                                    muster_memory via,
                                    const muster_options* options) {
  return OnObjects(__func__, group, options, via,
                   [&](const Team& team, const ObjectSettings& settings) {
                     return PlanBroadcastObject(team, object, result, src,
                                                settings);
                   });
}

muster_code muster_gather_object(muster_group group, const muster_bytes* object,
                                 muster_bytes* results, size_t count, int dst,
                                 muster_memory via,
                                 const muster_options* options) {
  return OnObjects(__func__, group, options, via,
                   [&](const Team& team, const ObjectSettings& settings) {
                     return PlanGatherObject(
                         team, object, ArrayAt(results, count), dst, settings);
                   });
}

muster_code muster_all_gather_object(muster_group group,
                                     const muster_bytes* object,
                                     muster_bytes* results, size_t count,
                                     muster_memory via,
                                     const muster_options* options) {
  return OnObjects(__func__, group, options, via,
                   [&](const Team& team, const ObjectSettings& settings) {
                     return PlanGatherObject(team, object,
                                             ArrayAt(results, count),
                                             std::nullopt, settings);
                   });
}

}  // extern "C"

}  // namespace muster::worker
