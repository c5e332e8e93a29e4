// The C++20 interface of muster's worker library: a header-only wrapper of
// muster.h, which states each call's contract. Failures throw muster::Error.
//
//   muster::Session session;
//   std::vector<float> gradient = ...;
//   muster::AllReduce(gradient, MUSTER_AVERAGE);
#ifndef MUSTER_MUSTER_HPP_
#define MUSTER_MUSTER_HPP_

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <exception>
#include <optional>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "muster/muster.h"

namespace muster {

class Error : public std::runtime_error {
 public:
  Error(muster_code code, const char* message)
      : std::runtime_error(message), code_(code) {}

  muster_code code() const { return code_; }

 private:
  muster_code code_;
};

struct Options {
  muster_group group = MUSTER_WORLD;
  std::optional<std::chrono::milliseconds> timeout = std::nullopt;
  void* stream = nullptr;  // a cudaStream_t
};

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
    requires std::is_convertible_v<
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

// Owns the bytes of a received object.
class Object {
 public:
  Object() = default;
  explicit Object(muster_bytes owned) : bytes_(owned) {}
  Object(Object&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Object& operator=(Object&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Object() { muster_bytes_free(&bytes_); }

  std::span<const std::byte> bytes() const {
    return {static_cast<const std::byte*>(bytes_.data), bytes_.size};
  }
  std::string_view view() const {
    return {static_cast<const char*>(bytes_.data), bytes_.size};
  }

 private:
  muster_bytes bytes_ = {};
};

namespace internal {

inline void Check(muster_code code) {
  if (code != MUSTER_OK) throw Error(code, muster_last_error());
}

inline muster_options ToC(const Options& options) {
  muster_options result = {};
  result.size = sizeof result;
  // In C, zero is the default; here it is a deadline that has passed.
  if (options.timeout) {
    result.timeout_ms = std::max<int64_t>(options.timeout->count(), 1);
  }
  result.stream = options.stream;
  return result;
}

}  // namespace internal

inline void Init(const Options& options = {}) {
  const muster_options c_options = internal::ToC(options);
  internal::Check(muster_init(&c_options));
}

inline void Finalize(const Options& options = {}) {
  const muster_options c_options = internal::ToC(options);
  internal::Check(muster_finalize(&c_options));
}

// Keeps the process in the job for a scope. If an exception ends the scope, the
// rank leaves as failed. Call Finalize() first to see errors in leaving.
class Session {
 public:
  explicit Session(const Options& options = {}) { Init(options); }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    if (std::uncaught_exceptions() > exceptions_) {
      muster_abandon();
    } else {
      muster_finalize(nullptr);
    }
  }

 private:
  int exceptions_ = std::uncaught_exceptions();
};

inline int Rank() { return muster_rank(); }
inline int WorldSize() { return muster_world_size(); }
inline int LocalRank() { return muster_local_rank(); }
inline int LocalWorldSize() { return muster_local_world_size(); }
inline int Generation() { return muster_generation(); }

inline int Device() {
  int device = -1;
  internal::Check(muster_device(&device));
  return device;
}

inline void Barrier(const Options& options = {}) {
  const muster_options c_options = internal::ToC(options);
  internal::Check(muster_barrier(options.group, &c_options));
}

inline void AllReduce(ConstBuffer input, Buffer output,
                      muster_op op = MUSTER_SUM, const Options& options = {}) {
  const muster_options c_options = internal::ToC(options);
  internal::Check(muster_all_reduce(options.group, input.get(), output.get(),
                                    op, &c_options));
}

inline void AllReduce(Buffer in_place, muster_op op = MUSTER_SUM,
                      const Options& options = {}) {
  AllReduce(in_place, in_place, op, options);
}

inline void Broadcast(Buffer buffer, int src, const Options& options = {}) {
  const muster_options c_options = internal::ToC(options);
  internal::Check(
      muster_broadcast(options.group, buffer.get(), src, &c_options));
}

inline void Scatter(ConstBuffer input, Buffer output, int src,
                    const Options& options = {}) {
  const muster_options c_options = internal::ToC(options);
  internal::Check(muster_scatter(options.group, input.get(), output.get(), src,
                                 &c_options));
}

// `objects` holds strings, vectors or spans: one for each rank on `src`, and
// anything elsewhere.
template <std::ranges::forward_range Objects>
  requires std::is_reference_v<std::ranges::range_reference_t<const Objects>>
Object ScatterObject(const Objects& objects, int src,
                     muster_memory via = MUSTER_HOST,
                     const Options& options = {}) {
  std::vector<muster_bytes> views;
  for (const auto& object : objects) {
    const std::span elements(object);
    static_assert(
        std::is_trivially_copyable_v<typename decltype(elements)::value_type>);
    views.push_back({elements.data(), elements.size_bytes()});
  }
  const muster_options c_options = internal::ToC(options);
  muster_bytes result = {};
  internal::Check(muster_scatter_object(options.group, views.data(),
                                        views.size(), &result, src, via,
                                        &c_options));
  return Object(result);
}

}  // namespace muster

#endif  // MUSTER_MUSTER_HPP_
