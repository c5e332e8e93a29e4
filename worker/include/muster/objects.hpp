// The collectives on objects of muster/collectives.h, for C++. An object to
// send is a string, a vector or a span. Include muster/muster.hpp.
#ifndef MUSTER_OBJECTS_HPP_
#define MUSTER_OBJECTS_HPP_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>
#include <vector>

#include "muster/core.hpp"

namespace muster {
namespace internal {

// An array is left out, as that of a string literal would include its NUL.
template <typename T>
concept Sendable = std::ranges::contiguous_range<T> && !std::is_array_v<T> &&
                   std::is_trivially_copyable_v<std::ranges::range_value_t<T>>;

template <Sendable T>
muster_bytes View(const T& object) {
  const std::span elements(object);
  return {elements.data(), elements.size_bytes()};
}

// One result for each rank of a group, in the array that C wants.
class Results {
 public:
  explicit Results(int count) : places_(std::max(count, 0)) {}
  Results(const Results&) = delete;
  Results& operator=(const Results&) = delete;
  ~Results() {
    for (muster_bytes& place : places_) muster_bytes_free(&place);
  }

  muster_bytes* data() { return places_.data(); }
  std::size_t size() const { return places_.size(); }

  static std::vector<Object> Share(const std::shared_ptr<Results>& results) {
    std::vector<Object> objects;
    for (muster_bytes& place : results->places_) {
      objects.emplace_back(std::shared_ptr<muster_bytes>(results, &place));
    }
    return objects;
  }

 private:
  std::vector<muster_bytes> places_;
};

}  // namespace internal

// `objects` holds one for each rank on `src`, and anything elsewhere.
template <std::ranges::forward_range Objects>
  requires std::is_reference_v<std::ranges::range_reference_t<const Objects>>
Object ScatterObject(const Objects& objects, int src,
                     muster_memory via = MUSTER_HOST,
                     const Options& options = {}) {
  std::vector<muster_bytes> views;
  for (const auto& object : objects) views.push_back(internal::View(object));
  Object result;
  internal::Check(muster_scatter_object(
      options.group, views.data(), views.size(), result.place().get(), src, via,
      internal::COptions(options, result.place())));
  return result;
}

template <internal::Sendable T>
Object BroadcastObject(const T& object, int src,
                       muster_memory via = MUSTER_HOST,
                       const Options& options = {}) {
  const muster_bytes view = internal::View(object);
  Object result;
  internal::Check(muster_broadcast_object(
      options.group, &view, result.place().get(), src, via,
      internal::COptions(options, result.place())));
  return result;
}

// Empty except on `dst`.
template <internal::Sendable T>
std::vector<Object> GatherObject(const T& object, int dst,
                                 muster_memory via = MUSTER_HOST,
                                 const Options& options = {}) {
  const muster_bytes view = internal::View(object);
  const auto results = std::make_shared<internal::Results>(
      Rank() == dst ? muster_group_size(options.group) : 0);
  internal::Check(muster_gather_object(options.group, &view, results->data(),
                                       results->size(), dst, via,
                                       internal::COptions(options, results)));
  return internal::Results::Share(results);
}

template <internal::Sendable T>
std::vector<Object> AllGatherObject(const T& object,
                                    muster_memory via = MUSTER_HOST,
                                    const Options& options = {}) {
  const muster_bytes view = internal::View(object);
  const auto results =
      std::make_shared<internal::Results>(muster_group_size(options.group));
  internal::Check(muster_all_gather_object(
      options.group, &view, results->data(), results->size(), via,
      internal::COptions(options, results)));
  return internal::Results::Share(results);
}

}  // namespace muster

#endif  // MUSTER_OBJECTS_HPP_
