// A hash that is the same in every process, unlike the standard ones.
#ifndef WORKER_CORE_HASH_H_
#define WORKER_CORE_HASH_H_

#include <cstdint>
#include <ranges>

namespace muster::worker {

// Of whole numbers or characters. Each step is the mixer of SplitMix64.
template <std::ranges::input_range Numbers>
uint64_t StableHash(const Numbers& numbers) {
  uint64_t hash = 0;
  for (const auto number : numbers) {
    hash += static_cast<uint64_t>(number) + 0x9e3779b97f4a7c15;
    hash = (hash ^ hash >> 30) * 0xbf58476d1ce4e5b9;
    hash = (hash ^ hash >> 27) * 0x94d049bb133111eb;
    hash ^= hash >> 31;
  }
  return hash;
}

}  // namespace muster::worker

#endif  // WORKER_CORE_HASH_H_
