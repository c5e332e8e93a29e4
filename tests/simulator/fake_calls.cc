#include "tests/simulator/fake_calls.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"

namespace muster::simulator {
namespace {

constexpr Micros kStep = 100 * kMillisecond;
constexpr uint32_t kPair = 0;
constexpr uint32_t kWorld = 1;

void AddGroup(CallSample& sample, const std::string& name, uint32_t first,
              uint32_t size, uint64_t begun) {
  CallSample::Group& group = sample.groups.emplace_back();
  group.begun = begun;
  group.identity.set_name(name);
  group.identity.set_size(size);
  for (const uint32_t number : {first, size, 1U})
    group.identity.add_members(number);
}

void BeginCall(CallSample& sample, uint32_t group, const char* size) {
  proto::CallSummary::Call& call = sample.calls.emplace_back();
  call.set_group(group);
  call.set_number(++sample.groups[group].begun);
  call.set_operation("all_reduce");
  call.set_size(size);
}

}  // namespace

CallSample SampleOfCalls(uint32_t rank, uint32_t world_size, const Stall* stall,
                         Micros now) {
  const uint64_t step = (stall != nullptr ? stall->began : now) / kStep;
  const uint32_t first = rank / 2 * 2;
  CallSample sample{.exact = stall != nullptr, .steps = step};
  AddGroup(sample, absl::StrCat("pair", first), first,
           std::min(2U, world_size - first), step);
  AddGroup(sample, "world", 0, world_size, step);
  if (stall == nullptr) return sample;

  sample.still = sample.blocked = absl::Microseconds(now - stall->began);
  if (stall->kind == Stall::Kind::kMismatch || first != stall->rank / 2 * 2) {
    ++sample.groups[kPair].begun;
    BeginCall(sample, kWorld, rank == stall->rank ? "8" : "4");
  } else if (rank != stall->rank) {
    BeginCall(sample, kPair, "4");
  }
  return sample;
}

}  // namespace muster::simulator
