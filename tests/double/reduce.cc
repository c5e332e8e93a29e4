#include "tests/double/reduce.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace muster::doubles {
namespace {

using nccl::DataType;
using nccl::RedOp;

// A float of 8 or 16 bits. `kLargest` encodes its largest finite value; the
// 8-bit formats saturate there, as NCCL's conversions do.
template <typename Bits, int kMantissa, int kLargest>
class SmallFloat {
 public:
  SmallFloat() = default;
  explicit SmallFloat(double value) {
    int code = kSign - 1;  // NaN.
    if (!std::isnan(value)) {
      const double size = std::min(std::abs(value), 1e100);
      const int exponent = std::max(std::ilogb(size), kMinExponent);
      const auto steps = std::lrint(std::ldexp(size, kMantissa - exponent));
      code = ((exponent - kMinExponent) << kMantissa) + static_cast<int>(steps);
      code = std::min(code, sizeof(Bits) == 1 ? kLargest : kLargest + 1);
    }
    bits_ = static_cast<Bits>(std::signbit(value) ? code | kSign : code);
  }

  explicit operator double() const {
    const int code = bits_ & (kSign - 1);
    const int scale = std::max((code >> kMantissa) - 1, 0);
    double size = std::ldexp(code - (scale << kMantissa),
                             scale + kMinExponent - kMantissa);
    if (code > kLargest) size = code % (1 << kMantissa) == 0 ? INFINITY : NAN;
    return (bits_ & kSign) != 0 ? -size : size;
  }

 private:
  static constexpr int kSign = 1 << (8 * sizeof(Bits) - 1);
  static constexpr int kMinExponent = 2 - (kSign >> (kMantissa + 1));

  Bits bits_;
};

// Calls `visit` with a value of the C++ type for `type`, if there is one.
template <typename Visit>
void WithType(DataType type, Visit visit) {
  switch (type) {
    case DataType::kInt8:
      return visit(int8_t{});
    case DataType::kUint8:
      return visit(uint8_t{});
    case DataType::kInt32:
      return visit(int32_t{});
    case DataType::kUint32:
      return visit(uint32_t{});
    case DataType::kInt64:
      return visit(int64_t{});
    case DataType::kUint64:
      return visit(uint64_t{});
    case DataType::kFloat16:
      return visit(SmallFloat<uint16_t, 10, 0x7bff>{});
    case DataType::kFloat32:
      return visit(float{});
    case DataType::kFloat64:
      return visit(double{});
    case DataType::kBfloat16:
      return visit(SmallFloat<uint16_t, 7, 0x7f7f>{});
    case DataType::kFloat8e4m3:
      return visit(SmallFloat<uint8_t, 3, 0x7e>{});
    case DataType::kFloat8e5m2:
      return visit(SmallFloat<uint8_t, 2, 0x7b>{});
  }
}

template <typename T>
T Combine(T a, T b, RedOp op) {
  // Unsigned, so that integers wrap.
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  using Ordered = std::conditional_t<std::is_integral_v<T>, T, double>;
  switch (op) {
    case RedOp::kProd:
      return static_cast<T>(static_cast<Wide>(a) * static_cast<Wide>(b));
    case RedOp::kMax:
      return static_cast<Ordered>(a) < static_cast<Ordered>(b) ? b : a;
    case RedOp::kMin:
      return static_cast<Ordered>(b) < static_cast<Ordered>(a) ? b : a;
    default:
      return static_cast<T>(static_cast<Wide>(a) + static_cast<Wide>(b));
  }
}

template <typename T>
T ReduceAt(const std::vector<std::string>& parts, size_t offset, RedOp op) {
  const auto ranks = static_cast<int64_t>(parts.size());
  T total = {};
  for (int64_t rank = 0; rank < ranks; ++rank) {
    T value = {};
    std::memcpy(&value, parts[rank].data() + offset, sizeof(T));
    if constexpr (!std::is_integral_v<T>) {
      if (op == RedOp::kAvg) {
        const auto share = static_cast<T>(1 / static_cast<double>(ranks));
        value = Combine(value, share, RedOp::kProd);
      }
    }
    total = rank == 0 ? value : Combine(total, value, op);
  }
  if constexpr (std::is_integral_v<T>) {
    if (op == RedOp::kAvg) total = static_cast<T>(total / ranks);
  }
  return total;
}

}  // namespace

size_t ElementBytes(DataType type) {
  size_t bytes = 0;
  WithType(type, [&](auto value) { bytes = sizeof(value); });
  return bytes;
}

std::string ReduceParts(const std::vector<std::string>& parts, DataType type,
                        RedOp op) {
  std::string result(parts.front().size(), '\0');
  WithType(type, [&]<typename T>(T /*example*/) {
    for (size_t offset = 0; offset < result.size(); offset += sizeof(T)) {
      const T value = ReduceAt<T>(parts, offset, op);
      std::memcpy(result.data() + offset, &value, sizeof(T));
    }
  });
  return result;
}

}  // namespace muster::doubles
