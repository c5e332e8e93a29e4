#include "worker/gloo/reduce.h"

#include <gloo/types.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <type_traits>

namespace muster::worker {
namespace {

// Each of these says how a type is stored and what to compute in.
template <typename T>
struct Native {
  using Stored = T;
  static T Load(T value) { return value; }
  static T Store(T value) { return value; }
};

struct Float16 {
  using Stored = uint16_t;
  static float Load(Stored value) {
    gloo::float16 half;
    half.x = value;
    return gloo::cpu_half2float(half);
  }
  static Stored Store(float value) { return gloo::cpu_float2half_rn(value).x; }
};

struct BFloat16 {
  using Stored = uint16_t;
  static float Load(Stored value) {
    return std::bit_cast<float>(uint32_t{value} << 16);
  }
  // Rounds to the nearest value, and a tie to the even one.
  static Stored Store(float value) {
    if (std::isnan(value)) return 0x7fc0;
    const auto bits = std::bit_cast<uint32_t>(value);
    return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  }
};

template <typename Visitor>
auto VisitType(muster_dtype dtype, Visitor visit) {
  switch (dtype) {
    case MUSTER_FLOAT16:
      return visit(Float16());
    case MUSTER_BFLOAT16:
      return visit(BFloat16());
    case MUSTER_FLOAT32:
      return visit(Native<float>());
    case MUSTER_FLOAT64:
      return visit(Native<double>());
    case MUSTER_INT8:
      return visit(Native<int8_t>());
    case MUSTER_INT32:
      return visit(Native<int32_t>());
    case MUSTER_INT64:
      return visit(Native<int64_t>());
    case MUSTER_UINT8:
    case MUSTER_BOOL:
      break;
  }
  return visit(Native<uint8_t>());
}

// Signed overflow is undefined, so integers are combined without their sign.
template <typename Operation>
struct Wrapping {
  template <typename T>
  T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      using Unsigned = std::make_unsigned_t<T>;
      return static_cast<T>(
          Operation()(static_cast<Unsigned>(a), static_cast<Unsigned>(b)));
    } else {
      return Operation()(a, b);
    }
  }
};

template <typename Order>
struct First {
  template <typename T>
  T operator()(T a, T b) const {
    return Order()(b, a) ? b : a;
  }
};

template <typename Type, typename Operation>
void Reduce(void* out, const void* a, const void* b, size_t count) {
  using Stored = typename Type::Stored;
  auto* results = static_cast<Stored*>(out);
  const auto* left = static_cast<const Stored*>(a);
  const auto* right = static_cast<const Stored*>(b);
  for (size_t i = 0; i < count; ++i) {
    results[i] =
        Type::Store(Operation()(Type::Load(left[i]), Type::Load(right[i])));
  }
}

}  // namespace

Reducer FindReducer(muster_dtype dtype, muster_op op) {
  return VisitType(dtype, [op]<typename Type>(Type) -> Reducer {
    switch (op) {
      case MUSTER_PRODUCT:
        return &Reduce<Type, Wrapping<std::multiplies<>>>;
      case MUSTER_MIN:
        return &Reduce<Type, First<std::less<>>>;
      case MUSTER_MAX:
        return &Reduce<Type, First<std::greater<>>>;
      case MUSTER_SUM:
      case MUSTER_AVERAGE:
        break;
    }
    return &Reduce<Type, Wrapping<std::plus<>>>;
  });
}

void Divide(Bytes elements, muster_dtype dtype, int divisor) {
  VisitType(dtype, [&]<typename Type>(Type) {
    using Stored = typename Type::Stored;
    for (Stored& value : std::span(reinterpret_cast<Stored*>(elements.data()),
                                   elements.size() / sizeof(Stored))) {
      value = Type::Store(Type::Load(value) / divisor);
    }
  });
}

}  // namespace muster::worker
