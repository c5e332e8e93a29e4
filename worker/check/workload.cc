#include "worker/check/workload.h"

#include <bit>
#include <cmath>

namespace muster::check {
namespace {

constexpr uint64_t kDigest = 0xfa766fb1c90596cc;

[[gnu::always_inline]] inline Block Iterate() {
  std::array<float, kLanes * kValuesPerLane> values;
  for (uint32_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(i) / values.size();
  }
  for (uint32_t step = 0; step < kSteps; ++step) {
    for (float& x : values) x = std::fma(x, x, -1.9F);
  }
  Block block = {};
  for (uint32_t i = 0; i < values.size(); ++i) {
    block[i % kLanes] ^= std::bit_cast<uint32_t>(values[i]);
  }
  return block;
}

#ifdef __x86_64__
[[gnu::target("fma")]] Block IterateWithFma() { return Iterate(); }
#endif

}  // namespace

Block ComputeBlock() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("fma")) return IterateWithFma();
#endif
  return Iterate();
}

// The driver compiles this for any GPU from Maxwell on. The constants are
// 1/1024, 0.25, 0.5, 0.75 and -1.9.
const char kKernelPtx[] = R"(
.version 6.0
.target sm_50
.address_size 64

.visible .entry iterate(.param .u64 out, .param .u32 steps)
{
  .reg .pred %more;
  .reg .f32 %x<4>;
  .reg .b32 %lane, %block, %index, %left, %bits, %next;
  .reg .b64 %address, %offset;

  ld.param.u64 %address, [out];
  ld.param.u32 %left, [steps];
  mov.u32 %lane, %tid.x;
  cvt.rn.f32.u32 %x0, %lane;
  mul.rn.f32 %x0, %x0, 0f3A800000;
  add.rn.f32 %x1, %x0, 0f3E800000;
  add.rn.f32 %x2, %x0, 0f3F000000;
  add.rn.f32 %x3, %x0, 0f3F400000;
STEP:
  fma.rn.f32 %x0, %x0, %x0, 0fBFF33333;
  fma.rn.f32 %x1, %x1, %x1, 0fBFF33333;
  fma.rn.f32 %x2, %x2, %x2, 0fBFF33333;
  fma.rn.f32 %x3, %x3, %x3, 0fBFF33333;
  sub.s32 %left, %left, 1;
  setp.gt.s32 %more, %left, 0;
  @%more bra STEP;

  mov.b32 %bits, %x0;
  mov.b32 %next, %x1;
  xor.b32 %bits, %bits, %next;
  mov.b32 %next, %x2;
  xor.b32 %bits, %bits, %next;
  mov.b32 %next, %x3;
  xor.b32 %bits, %bits, %next;
  mov.u32 %block, %ctaid.x;
  mad.lo.u32 %index, %block, 256, %lane;
  mul.wide.u32 %offset, %index, 4;
  cvta.to.global.u64 %address, %address;
  add.u64 %address, %address, %offset;
  st.global.u32 [%address], %bits;
  ret;
}
)";

bool IsRight(std::span<const uint32_t, kLanes> block) {
  uint64_t digest = 0;
  for (const uint32_t word : block) digest = (digest + word) * 0x100000001b3;
  return digest == kDigest;
}

}  // namespace muster::check
