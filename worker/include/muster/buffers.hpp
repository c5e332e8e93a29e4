// Views of the memory that collectives use. Include muster/muster.hpp.
#ifndef MUSTER_BUFFERS_HPP_
#define MUSTER_BUFFERS_HPP_

#include <cstddef>
#include <initializer_list>
#include <ranges>
#include <type_traits>
#include <utility>
#include <vector>

#include "muster/muster.h"

namespace muster {

// The element type of a Buffer of T. Specialize it for your 16-bit floats.
template <typename T>
inline constexpr muster_dtype kDtypeOf = [] {
  if constexpr (std::is_same_v<T, float>) {
    return MUSTER_FLOAT32;
  } else if constexpr (std::is_same_v<T, double>) {
    return MUSTER_FLOAT64;
  } else if constexpr (std::is_same_v<T, bool>) {
    return MUSTER_BOOL;
  } else if constexpr (std::is_same_v<T, std::byte>) {
    return MUSTER_UINT8;
  } else if constexpr (std::is_integral_v<T> && sizeof(T) == 1) {
    return std::is_signed_v<T> ? MUSTER_INT8 : MUSTER_UINT8;
  } else {
    static_assert(std::is_integral_v<T> && std::is_signed_v<T> &&
                      (sizeof(T) == 4 || sizeof(T) == 8),
                  "muster has no such element type");
    return sizeof(T) == 4 ? MUSTER_INT32 : MUSTER_INT64;
  }
}();

template <typename Void>
class BasicBuffer;

namespace internal {

template <typename T>
concept Element =
    !std::ranges::range<T> && !std::is_same_v<T, BasicBuffer<void>> &&
    !std::is_same_v<T, BasicBuffer<const void>>;

}  // namespace internal

// A view of elements on the host or the GPU; use Buffer and ConstBuffer. A
// vector, array or span converts to one in host memory.
template <typename Void>
class BasicBuffer {
 public:
  BasicBuffer() = default;
  BasicBuffer(Void* data, std::size_t count, muster_dtype dtype,
              muster_memory memory)
      : buffer_{const_cast<void*>(data), count, dtype, memory} {}

  template <std::ranges::contiguous_range Range>
    requires internal::Element<std::ranges::range_value_t<Range>> &&
             std::is_convertible_v<
                 decltype(std::ranges::data(std::declval<Range&>())), Void*>
  BasicBuffer(Range&& range, muster_memory memory = MUSTER_HOST)  // NOLINT
      : BasicBuffer(std::ranges::data(range), std::ranges::size(range),
                    kDtypeOf<std::ranges::range_value_t<Range>>, memory) {}

  template <typename Other>
    requires std::is_convertible_v<Other*, Void*>
  BasicBuffer(const BasicBuffer<Other>& other)  // NOLINT
      : buffer_(*other.get()) {}

  const muster_buffer* get() const { return &buffer_; }

 private:
  muster_buffer buffer_ = {nullptr, 0, MUSTER_UINT8, MUSTER_HOST};
};

using Buffer = BasicBuffer<void>;
using ConstBuffer = BasicBuffer<const void>;

// A view of `count` elements on this rank's GPU.
template <typename T>
auto OnGpu(T* data, std::size_t count) {
  return std::conditional_t<std::is_const_v<T>, ConstBuffer, Buffer>(
      data, count, kDtypeOf<std::remove_const_t<T>>, MUSTER_GPU);
}

// One part for each rank; use Parts and ConstParts. A buffer converts to equal
// parts, and a list of buffers to parts of their own sizes.
template <typename Void>
class BasicParts {
 public:
  BasicParts() = default;

  template <typename Whole>
    requires std::is_convertible_v<Whole, BasicBuffer<Void>>
  BasicParts(Whole&& whole) {  // NOLINT
    Add(std::forward<Whole>(whole));
  }

  template <std::ranges::input_range List>
    requires std::is_convertible_v<std::ranges::range_reference_t<List>,
                                   BasicBuffer<Void>>
  BasicParts(List&& list) {  // NOLINT
    for (auto&& part : list) Add(part);
  }

  BasicParts(std::initializer_list<BasicBuffer<Void>> list) {
    for (const BasicBuffer<Void>& part : list) Add(part);
  }

  const muster_buffer* data() const { return parts_.data(); }
  std::size_t size() const { return parts_.size(); }

 private:
  void Add(const BasicBuffer<Void>& part) { parts_.push_back(*part.get()); }

  std::vector<muster_buffer> parts_;
};

using Parts = BasicParts<void>;
using ConstParts = BasicParts<const void>;

}  // namespace muster

#endif  // MUSTER_BUFFERS_HPP_
