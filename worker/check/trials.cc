#include "worker/check/trials.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>

#include "muster/muster.hpp"
#include "worker/check/array.h"

namespace muster::check {
namespace {

using Words = std::vector<uint32_t>;
using Time = std::chrono::nanoseconds;

constexpr int kRounds = 4;
constexpr std::array<size_t, 3> kSizes = {1 << 10, 256 << 10, 8 << 20};

struct Outcome {
  Time time;
  bool correct;
};

Time Timed(const std::function<void()>& operation) {
  Barrier();
  const auto start = std::chrono::steady_clock::now();
  operation();
  return std::chrono::steady_clock::now() - start;
}

template <typename T>
std::span<const std::byte> BytesOf(const std::vector<T>& values) {
  return std::as_bytes(std::span(values));
}

bool Same(std::span<const std::byte> a, std::span<const std::byte> b) {
  return a.size() == b.size() &&
         (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

// Differs with the round, the rank and the position, so that stale, misdirected
// and shifted data all show.
Words Pattern(int round, int rank, size_t count) {
  Words words(count);
  uint32_t word =
      0x9e3779b9 * static_cast<uint32_t>(rank * kRounds + round + 1);
  for (uint32_t& out : words) out = word += 0x85ebca6b;
  return words;
}

// The first rank in the first round, and the last in the last.
int Source(int round) { return round * (WorldSize() - 1) / (kRounds - 1); }

size_t ShareWords(size_t bytes) {
  return std::max<size_t>(bytes / sizeof(uint32_t) / WorldSize(), 1);
}

// Between one and a half shares and none.
size_t ObjectWords(size_t bytes, int rank) {
  return ShareWords(bytes) * (3 - rank % 4) / 2;
}

Outcome AllReduceRound(Array& array, size_t bytes, int round) {
  // Small whole numbers, whose sum is exact in any order.
  constexpr int kPeriod = 13;
  std::array<float, kPeriod> terms = {};
  std::array<float, kPeriod> sums = {};
  for (int i = 0; i < kPeriod; ++i) {
    for (int rank = 0; rank < WorldSize(); ++rank) {
      const auto term = static_cast<float>(1 + (i + rank + round) % kPeriod);
      sums[i] += term;
      if (rank == Rank()) terms[i] = term;
    }
  }
  const auto repeated = [bytes](const std::array<float, kPeriod>& period) {
    std::vector<float> values(bytes / sizeof(float));
    for (size_t i = 0; i < values.size(); ++i) values[i] = period[i % kPeriod];
    return values;
  };
  array.Write(BytesOf(repeated(terms)));
  array.Wait();
  const Time time = Timed([&] { AllReduce(array.As(MUSTER_FLOAT32)); });
  return {time, Same(array.Read(), BytesOf(repeated(sums)))};
}

Outcome BroadcastRound(Array& array, size_t bytes, int round) {
  const size_t count = bytes / sizeof(uint32_t);
  const int source = Source(round);
  array.Write(BytesOf(Pattern(round, Rank(), count)));
  array.Wait();
  const Time time = Timed([&] { Broadcast(array.As(MUSTER_INT32), source); });
  return {time, Same(array.Read(), BytesOf(Pattern(round, source, count)))};
}

Outcome ScatterRound(Array& input, Array& output, size_t count, int round) {
  if (Rank() == Source(round)) {
    Words all;
    for (int rank = 0; rank < WorldSize(); ++rank) {
      const Words part = Pattern(round, rank, count);
      all.insert(all.end(), part.begin(), part.end());
    }
    input.Write(BytesOf(all));
    input.Wait();
  }
  const Time time = Timed([&] {
    Scatter(input.As(MUSTER_INT32), output.As(MUSTER_INT32), Source(round));
  });
  return {time, Same(output.Read(), BytesOf(Pattern(round, Rank(), count)))};
}

Outcome ScatterObjectRound(muster_memory via, size_t bytes, int round) {
  const auto object = [&](int rank) {
    return Pattern(round, rank, ObjectWords(bytes, rank));
  };
  std::vector<Words> objects;
  if (Rank() == Source(round)) {
    for (int rank = 0; rank < WorldSize(); ++rank) {
      objects.push_back(object(rank));
    }
  }
  Object received;
  const Time time =
      Timed([&] { received = ScatterObject(objects, Source(round), via); });
  return {time, Same(received.bytes(), BytesOf(object(Rank())))};
}

Trial Repeat(Trial trial, const std::function<Outcome(int round)>& run) {
  std::vector<Time> times;
  for (int round = 0; round < kRounds; ++round) {
    const Outcome outcome = run(round);
    trial.correct = trial.correct && outcome.correct;
    if (round > 0) times.push_back(outcome.time);
  }
  std::ranges::sort(times);
  trial.time = times[times.size() / 2];
  return trial;
}

}  // namespace

std::vector<Trial> RunTrials(muster_memory memory) {
  const char* backend = memory == MUSTER_GPU ? "nccl" : "gloo";
  // Connects first, so that every rank learns of one that lacks a GPU or NCCL.
  Broadcast(Buffer(nullptr, 0, MUSTER_UINT8, memory), /*src=*/0);

  std::vector<Trial> trials;
  trials.push_back(Repeat({"barrier", "master"}, [](int /*round*/) {
    return Outcome{Timed([] { Barrier(); }), true};
  }));
  for (const size_t bytes : kSizes) {
    Array array(memory, bytes);
    trials.push_back(Repeat({"all-reduce", backend, bytes}, [&](int round) {
      return AllReduceRound(array, bytes, round);
    }));
  }
  for (const size_t bytes : kSizes) {
    Array array(memory, bytes);
    trials.push_back(Repeat({"broadcast", backend, bytes}, [&](int round) {
      return BroadcastRound(array, bytes, round);
    }));
  }
  for (const size_t bytes : kSizes) {
    const size_t count = ShareWords(bytes);
    const size_t total = count * sizeof(uint32_t) * WorldSize();
    Array input(memory, total);
    Array output(memory, count * sizeof(uint32_t));
    trials.push_back(Repeat({"scatter", backend, total}, [&](int round) {
      return ScatterRound(input, output, count, round);
    }));
  }
  for (const size_t bytes : kSizes) {
    size_t total = 0;
    for (int rank = 0; rank < WorldSize(); ++rank) {
      total += ObjectWords(bytes, rank) * sizeof(uint32_t);
    }
    trials.push_back(Repeat({"object scatter", backend, total}, [&](int round) {
      return ScatterObjectRound(memory, bytes, round);
    }));
  }
  return trials;
}

}  // namespace muster::check
