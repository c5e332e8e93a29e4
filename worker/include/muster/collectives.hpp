// The groups and the collectives on buffers of muster/collectives.h, for C++.
// Include muster/muster.hpp.
#ifndef MUSTER_COLLECTIVES_HPP_
#define MUSTER_COLLECTIVES_HPP_

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "muster/buffers.hpp"
#include "muster/core.hpp"

namespace muster {

// Owns a group. Pass it as `{.group = group}`.
class Group {
 public:
  Group() = default;
  explicit Group(const std::vector<int>& ranks) {
    internal::Check(muster_group_new(ranks.data(), ranks.size(), &handle_));
  }
  Group(Group&& other) noexcept { *this = std::move(other); }
  Group& operator=(Group&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Group() {
    if (handle_ != 0) muster_group_free(handle_, nullptr);
  }

  // Splits options.group.
  static Group Split(int color, int key, const Options& options = {}) {
    Group group;
    internal::Check(
        muster_group_split(options.group, color, key, &group.handle_,
                           internal::COptions(internal::Synchronous(options))));
    return group;
  }

  operator muster_group() const { return handle_; }  // NOLINT

  int size() const { return muster_group_size(handle_); }
  // This rank's position in the group, or -1.
  int rank() const { return muster_group_rank(handle_); }
  std::vector<int> ranks() const {
    std::vector<int> ranks(std::max(size(), 0));
    internal::Check(muster_group_ranks(handle_, ranks.data(), ranks.size()));
    return ranks;
  }

 private:
  muster_group handle_ = 0;
};

inline void Barrier(const Options& options = {}) {
  internal::Check(muster_barrier(options.group, internal::COptions(options)));
}

inline void AllReduce(ConstBuffer input, Buffer output,
                      muster_op op = MUSTER_SUM, const Options& options = {}) {
  internal::Check(muster_all_reduce(options.group, input.get(), output.get(),
                                    op, internal::COptions(options)));
}

inline void AllReduce(Buffer in_place, muster_op op = MUSTER_SUM,
                      const Options& options = {}) {
  AllReduce(in_place, in_place, op, options);
}

inline void Reduce(ConstBuffer input, Buffer output, muster_op op, int dst,
                   const Options& options = {}) {
  internal::Check(muster_reduce(options.group, input.get(), output.get(), op,
                                dst, internal::COptions(options)));
}

inline void Reduce(Buffer in_place, muster_op op, int dst,
                   const Options& options = {}) {
  Reduce(in_place, in_place, op, dst, options);
}

inline void Broadcast(Buffer buffer, int src, const Options& options = {}) {
  internal::Check(muster_broadcast(options.group, buffer.get(), src,
                                   internal::COptions(options)));
}

inline void Scatter(const ConstParts& inputs, Buffer output, int src,
                    const Options& options = {}) {
  internal::Check(muster_scatter(options.group, inputs.data(), inputs.size(),
                                 output.get(), src,
                                 internal::COptions(options)));
}

inline void Gather(ConstBuffer input, const Parts& outputs, int dst,
                   const Options& options = {}) {
  internal::Check(muster_gather(options.group, input.get(), outputs.data(),
                                outputs.size(), dst,
                                internal::COptions(options)));
}

inline void AllGather(ConstBuffer input, const Parts& outputs,
                      const Options& options = {}) {
  internal::Check(muster_all_gather(options.group, input.get(), outputs.data(),
                                    outputs.size(),
                                    internal::COptions(options)));
}

inline void ReduceScatter(const ConstParts& inputs, Buffer output,
                          muster_op op = MUSTER_SUM,
                          const Options& options = {}) {
  internal::Check(muster_reduce_scatter(options.group, inputs.data(),
                                        inputs.size(), output.get(), op,
                                        internal::COptions(options)));
}

inline void AllToAll(const ConstParts& inputs, const Parts& outputs,
                     const Options& options = {}) {
  internal::Check(muster_all_to_all(options.group, inputs.data(), inputs.size(),
                                    outputs.data(), outputs.size(),
                                    internal::COptions(options)));
}

inline void Send(ConstBuffer input, int dst, const Options& options = {}) {
  internal::Check(muster_send(input.get(), dst, internal::COptions(options)));
}

inline void Receive(Buffer output, int src, const Options& options = {}) {
  internal::Check(
      muster_receive(output.get(), src, internal::COptions(options)));
}

// Plain scalars travel on the host, and are returned.

template <typename T>
  requires std::is_arithmetic_v<T>
[[nodiscard]] T AllReduce(T value, muster_op op = MUSTER_SUM,
                          const Options& options = {}) {
  AllReduce(std::span(&value, 1), op, internal::Synchronous(options));
  return value;
}

// Nullopt except on `dst`.
template <typename T>
  requires std::is_arithmetic_v<T>
[[nodiscard]] std::optional<T> Reduce(T value, muster_op op, int dst,
                                      const Options& options = {}) {
  Reduce(std::span(&value, 1), op, dst, internal::Synchronous(options));
  return Rank() == dst ? std::optional(value) : std::nullopt;
}

template <typename T>
  requires std::is_arithmetic_v<T>
[[nodiscard]] T Broadcast(T value, int src, const Options& options = {}) {
  Broadcast(std::span(&value, 1), src, internal::Synchronous(options));
  return value;
}

template <typename T>
  requires std::is_arithmetic_v<T>
[[nodiscard]] std::vector<T> AllGather(T value, const Options& options = {}) {
  const std::size_t size = std::max(muster_group_size(options.group), 0);
  const auto all = std::make_unique<T[]>(size);  // vector<bool> has no data()
  AllGather(std::span(&value, 1), std::span(all.get(), size),
            internal::Synchronous(options));
  return std::vector<T>(all.get(), all.get() + size);
}

}  // namespace muster

#endif  // MUSTER_COLLECTIVES_HPP_
