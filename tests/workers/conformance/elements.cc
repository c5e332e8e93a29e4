#include "tests/workers/conformance/elements.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace muster::conformance {
namespace {

struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(Value value)
      : bits(std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16) {}
  explicit operator Value() const {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }
  uint16_t bits;
};

template <typename T>
constexpr Type Describe(muster_dtype dtype, const char* name,
                        double epsilon = 0) {
  using Via = std::conditional_t<std::is_integral_v<T>, int64_t, Value>;
  return {dtype,
          name,
          sizeof(T),
          epsilon,
          [](Value value, std::byte* to) {
            const auto element = static_cast<T>(static_cast<Via>(value));
            std::memcpy(to, &element, sizeof element);
          },
          [](const std::byte* from) {
            T element;
            std::memcpy(&element, from, sizeof element);
            return static_cast<Value>(element);
          }};
}

constexpr std::array kTypes = {
    Describe<_Float16>(MUSTER_FLOAT16, "float16", 0x1p-10),
    Describe<BFloat16>(MUSTER_BFLOAT16, "bfloat16", 0x1p-7),
    Describe<float>(MUSTER_FLOAT32, "float32", 0x1p-23),
    Describe<double>(MUSTER_FLOAT64, "float64", 0x1p-52),
    Describe<int8_t>(MUSTER_INT8, "int8"),
    Describe<uint8_t>(MUSTER_UINT8, "uint8"),
    Describe<int32_t>(MUSTER_INT32, "int32"),
    Describe<int64_t>(MUSTER_INT64, "int64"),
    // Read as a byte, so that a value other than 0 or 1 shows.
    Describe<uint8_t>(MUSTER_BOOL, "bool"),
};

// From 0 to `limit` - 1, and without a short period.
int Mix(int a, int b, size_t index, int limit) {
  uint64_t bits = (index * 1009 + a) * 1009 + b + 1;
  for (int round = 0; round < 2; ++round) {
    bits *= 0x9e3779b97f4a7c15;
    bits ^= bits >> 32;
  }
  return static_cast<int>(bits % limit);
}

Value Combine(Value a, Value b, muster_op op) {
  if (op == MUSTER_MIN) return std::min(a, b);
  if (op == MUSTER_MAX) return std::max(a, b);
  return op == MUSTER_PRODUCT ? a * b : a + b;
}

}  // namespace

std::span<const Type> AllTypes() { return kTypes; }

const Type& TypeOf(muster_dtype dtype) {
  return *std::ranges::find(kTypes, dtype, &Type::dtype);
}

Values Pattern(muster_dtype dtype, int from, int to, size_t count) {
  Values values(count);
  for (size_t i = 0; i < count; ++i) {
    values[i] = Mix(from, to, i, dtype == MUSTER_BOOL ? 2 : 128);
  }
  return values;
}

Values Terms(muster_dtype dtype, int position, int part, size_t count) {
  // 3 to the fifth is the last power that bfloat16 holds.
  const int largest = position < 5 && dtype != MUSTER_BOOL ? 3 : 1;
  const int least =
      dtype == MUSTER_BOOL || dtype == MUSTER_UINT8 ? 0 : -largest;
  const Value unit = TypeOf(dtype).epsilon > 0 && largest > 1 ? 0.5 : 1;
  Values values(count);
  for (size_t i = 0; i < count; ++i) {
    values[i] = unit * (least + Mix(position, part, i, largest - least + 1));
  }
  return values;
}

Values Reduced(muster_dtype dtype, muster_op op, int ranks, int part,
               size_t count) {
  Values results = Terms(dtype, 0, part, count);
  for (int position = 1; position < ranks; ++position) {
    const Values terms = Terms(dtype, position, part, count);
    for (size_t i = 0; i < count; ++i) {
      results[i] = Combine(results[i], terms[i], op);
    }
  }
  const Type& type = TypeOf(dtype);
  for (Value& result : results) {
    if (op == MUSTER_AVERAGE) result /= ranks;
    if (dtype == MUSTER_BOOL) result = result == 0 ? 0 : 1;
    if (type.epsilon > 0) continue;
    std::byte element[sizeof(int64_t)];
    type.store(result, element);
    result = type.load(element);
  }
  return results;
}

Values Joined(const std::vector<Values>& parts) {
  Values all;
  for (const Values& part : parts) {
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

}  // namespace muster::conformance
