#include "worker/check/operations.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>

#include "muster/muster.hpp"

namespace muster::check {
namespace {

// Differs with the round, both ranks and the position, so that stale,
// misdirected and shifted data all show.
Words Pattern(const Round& round, int from, int to, size_t count) {
  Words words(count);
  uint32_t word =
      0x9e3779b9U * (round.number + 1) + 0xc2b2ae35U * from + 0x27d4eb2fU * to;
  for (uint32_t& out : words) out = word += 0x85ebca6b;
  return words;
}

// The sum of the terms of ranks `first` to `last`, for the part bound for `to`.
// They are small whole numbers, whose sum is exact in any order.
Words SumOfTerms(const Round& round, int first, int last, int to,
                 size_t count) {
  constexpr int kPeriod = 13;
  std::array<float, kPeriod> period = {};
  for (int i = 0; i < kPeriod; ++i) {
    for (int rank = first; rank <= last; ++rank) {
      period[i] += static_cast<float>(1 + (i + rank + to + round.number) %
                                              kPeriod * (1 + rank % 3));
    }
  }
  Words words(count);
  for (size_t i = 0; i < count; ++i) {
    words[i] = std::bit_cast<uint32_t>(period[i % kPeriod]);
  }
  return words;
}

Words Terms(const Round& round) {
  return SumOfTerms(round, Rank(), Rank(), 0, round.words());
}

Words Sums(const Round& round) {
  return SumOfTerms(round, 0, WorldSize() - 1, 0, round.words());
}

std::vector<Words> ForEachRank(const std::function<Words(int rank)>& part) {
  std::vector<Words> parts;
  for (int rank = 0; rank < WorldSize(); ++rank) parts.push_back(part(rank));
  return parts;
}

Words Joined(const std::function<Words(int rank)>& part) {
  Words all;
  for (const Words& words : ForEachRank(part)) {
    all.insert(all.end(), words.begin(), words.end());
  }
  return all;
}

Words Part(const Round& round, int from, int to) {
  return Pattern(round, from, to, round.share());
}

Words PartsFrom(const Round& round, int from) {
  return Joined([&](int to) { return Part(round, from, to); });
}

Words PartsFor(const Round& round, int to) {
  return Joined([&](int from) { return Part(round, from, to); });
}

bool OnRoot(const Round& round) { return Rank() == round.root; }

constexpr BufferOperation kBufferOperations[] = {
    {"all-reduce", Terms, Sums,
     [](const Buffers& b, int /*root*/, const muster_options* options) {
       return muster_all_reduce(MUSTER_WORLD, &b.input, &b.output, MUSTER_SUM,
                                options);
     }},
    {"reduce", Terms,
     [](const Round& r) { return OnRoot(r) ? Sums(r) : Words(); },
     [](const Buffers& b, int root, const muster_options* options) {
       return muster_reduce(MUSTER_WORLD, &b.input, &b.output, MUSTER_SUM, root,
                            options);
     }},
    {"broadcast",
     [](const Round& r) {
       return Pattern(r, r.root, 0, OnRoot(r) ? r.words() : 0);
     },
     [](const Round& r) {
       return Pattern(r, r.root, 0, OnRoot(r) ? 0 : r.words());
     },
     [](const Buffers& b, int root, const muster_options* options) {
       return muster_broadcast(
           MUSTER_WORLD, Rank() == root ? &b.input : &b.output, root, options);
     }},
    {"all-gather", [](const Round& r) { return Part(r, Rank(), 0); },
     [](const Round& r) { return PartsFor(r, 0); },
     [](const Buffers& b, int /*root*/, const muster_options* options) {
       return muster_all_gather(MUSTER_WORLD, &b.input, &b.output, 1, options);
     }},
    {"gather", [](const Round& r) { return Part(r, Rank(), r.root); },
     [](const Round& r) { return OnRoot(r) ? PartsFor(r, r.root) : Words(); },
     [](const Buffers& b, int root, const muster_options* options) {
       return muster_gather(MUSTER_WORLD, &b.input, &b.output, 1, root,
                            options);
     }},
    {"scatter",
     [](const Round& r) { return OnRoot(r) ? PartsFrom(r, r.root) : Words(); },
     [](const Round& r) { return Part(r, r.root, Rank()); },
     [](const Buffers& b, int root, const muster_options* options) {
       return muster_scatter(MUSTER_WORLD, &b.input, 1, &b.output, root,
                             options);
     }},
    {"reduce-scatter",
     [](const Round& r) {
       return Joined([&](int to) {
         return SumOfTerms(r, Rank(), Rank(), to, r.share());
       });
     },
     [](const Round& r) {
       return SumOfTerms(r, 0, WorldSize() - 1, Rank(), r.share());
     },
     [](const Buffers& b, int /*root*/, const muster_options* options) {
       return muster_reduce_scatter(MUSTER_WORLD, &b.input, 1, &b.output,
                                    MUSTER_SUM, options);
     }},
    {"all-to-all", [](const Round& r) { return PartsFrom(r, Rank()); },
     [](const Round& r) { return PartsFor(r, Rank()); },
     [](const Buffers& b, int /*root*/, const muster_options* options) {
       return muster_all_to_all(MUSTER_WORLD, &b.input, 1, &b.output, 1,
                                options);
     }},
    {"send/receive",
     [](const Round& r) {
       return Pattern(r, Rank(), 0, Pairing(r.root).sends ? r.words() : 0);
     },
     [](const Round& r) {
       const Pairing pairing(r.root);
       return Pattern(r, pairing.peer, 0, pairing.receives ? r.words() : 0);
     },
     [](const Buffers& b, int root, const muster_options* options) {
       const Pairing pairing(root);
       if (pairing.sends) return muster_send(&b.input, pairing.peer, options);
       return pairing.receives
                  ? muster_receive(&b.output, pairing.peer, options)
                  : MUSTER_OK;
     }},
};

using Objects = std::vector<Words>;
using Inputs = std::span<const muster_bytes>;
using Outputs = std::span<muster_bytes>;

// Objects differ in size: one and a half shares on even ranks and half a share
// on odd ones, so one share on average.
Words ObjectOf(const Round& round, int rank) {
  const bool unpaired = rank % 2 == 0 && rank == WorldSize() - 1;
  const size_t halves = unpaired ? 2 : 3 - rank % 2 * 2;
  return Pattern(round, rank, 0, round.share() * halves / 2);
}

Objects OwnObject(const Round& round) { return {ObjectOf(round, Rank())}; }

Objects AllObjects(const Round& round) {
  return ForEachRank([&](int rank) { return ObjectOf(round, rank); });
}

Objects AllObjectsOnRoot(const Round& round) {
  return OnRoot(round) ? AllObjects(round) : Objects();
}

Objects RootsObject(const Round& round) {
  return {Pattern(round, round.root, 0, round.words())};
}

constexpr ObjectOperation kObjectOperations[] = {
    {"object broadcast",
     [](const Round& r) { return OnRoot(r) ? RootsObject(r) : Objects(); },
     RootsObject,
     [](Inputs in, Outputs out, const Round& r) {
       return muster_broadcast_object(MUSTER_WORLD, in.data(), out.data(),
                                      r.root, r.memory, nullptr);
     }},
    {"object all-gather", OwnObject, AllObjects,
     [](Inputs in, Outputs out, const Round& r) {
       return muster_all_gather_object(MUSTER_WORLD, in.data(), out.data(),
                                       out.size(), r.memory, nullptr);
     }},
    {"object gather", OwnObject, AllObjectsOnRoot,
     [](Inputs in, Outputs out, const Round& r) {
       return muster_gather_object(MUSTER_WORLD, in.data(), out.data(),
                                   out.size(), r.root, r.memory, nullptr);
     }},
    {"object scatter", AllObjectsOnRoot, OwnObject,
     [](Inputs in, Outputs out, const Round& r) {
       return muster_scatter_object(MUSTER_WORLD, in.data(), in.size(),
                                    out.data(), r.root, r.memory, nullptr);
     }},
};

}  // namespace

size_t Round::share() const {
  return std::max<size_t>(words() / WorldSize(), 1);
}

Pairing::Pairing(int root) {
  const int half = WorldSize() / 2;
  const int place = (Rank() - root + WorldSize()) % WorldSize();
  sends = place < half;
  receives = !sends && place < 2 * half;
  peer = (Rank() + (sends ? half : WorldSize() - half)) % WorldSize();
}

std::span<const BufferOperation> BufferOperations() {
  const std::span<const BufferOperation> all = kBufferOperations;
  return WorldSize() > 1 ? all : all.first(all.size() - 1);
}

std::span<const ObjectOperation> ObjectOperations() {
  return kObjectOperations;
}

Exercise::Exercise(const BufferOperation& operation, const Round& round)
    : Exercise(operation, round, operation.input(round)) {}

Exercise::Exercise(const BufferOperation& operation, const Round& round,
                   const Words& input)
    : operation_(operation),
      root_(round.root),
      wanted_(operation.output(round)),
      input_(round.memory, std::span(input).size_bytes()),
      output_(round.memory, std::span(wanted_).size_bytes()) {
  input_.Write(std::as_bytes(std::span(input)));
  // New GPU memory may still hold the result of an earlier round.
  output_.Write(std::vector<std::byte>(std::span(wanted_).size_bytes()));
  input_.Wait();
  output_.Wait();
}

Buffers Exercise::buffers() const {
  return {*input_.As(MUSTER_FLOAT32).get(), *output_.As(MUSTER_FLOAT32).get()};
}

muster_code Exercise::Call(const muster_options* options) const {
  return operation_.call(buffers(), root_, options);
}

bool Exercise::GaveTheRightResult() { return Same(output_.Read(), wanted_); }

void Connect(muster_memory memory) {
  const muster_buffer nothing = {nullptr, 0, MUSTER_UINT8, memory};
  Require(muster_broadcast(MUSTER_WORLD, &nothing, /*src=*/0, nullptr));
}

void Require(muster_code code) {
  if (code != MUSTER_OK) throw Error(code, muster_last_error());
}

bool Same(std::span<const std::byte> bytes, const Words& words) {
  return bytes.size() == words.size() * sizeof(uint32_t) &&
         (bytes.empty() ||
          std::memcmp(bytes.data(), words.data(), bytes.size()) == 0);
}

}  // namespace muster::check
