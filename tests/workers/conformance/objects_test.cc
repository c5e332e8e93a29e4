// The collectives on objects.

#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <string_view>
#include <vector>

#include "tests/workers/conformance/trials.h"

namespace muster::conformance {
namespace {

constexpr muster_codec kCodecs[] = {MUSTER_UNCOMPRESSED, MUSTER_ZSTD,
                                    MUSTER_LZ4};

TEST(Objects, EveryRootAndCodec) {
  for (const int root : World().ranks) {
    for (const muster_codec codec : kCodecs) {
      TryObjects(
          {.root = root, .object_bytes = {70'001, 5000, 0, 1}, .codec = codec});
    }
  }
}

TEST(Objects, AllEmpty) {
  for (const muster_codec codec : kCodecs) {
    TryObjects({.object_bytes = {0}, .codec = codec});
  }
}

TEST(Objects, EachSenderChoosesItsCodec) {
  TryObjects(
      {.object_bytes = {30'000}, .codec = kCodecs[(muster_rank() + 1) % 3]});
}

TEST(Objects, OneFarLargerThanTheRest) {
  for (const muster_codec codec : kCodecs) {
    TryObjects({.root = muster_world_size() / 2,
                .object_bytes = {9, 1'100'000, 300'000, 0, 4},
                .codec = codec});
  }
}

TEST(Objects, TheSourceOfABroadcastNeedsNoCopy) {
  const muster_bytes object = {"abc", 3};
  const bool source = muster_rank() == 0;
  muster_bytes result = {};
  EXPECT_OK(muster_broadcast_object(MUSTER_WORLD, source ? &object : nullptr,
                                    source ? nullptr : &result, 0, Memory(),
                                    nullptr));
  EXPECT_EQ(
      std::string_view(static_cast<const char*>(result.data), result.size),
      source ? "" : "abc");
  muster_bytes_free(&result);
  EXPECT_EQ(result.data, nullptr);
}

using Sparse = std::unique_ptr<char, decltype(&std::free)>;

// Zeros, which take no memory, with a mark of its place every so often and at
// the end.
Sparse NewSparseObject(size_t size) {
  Sparse object(static_cast<char*>(std::calloc(size, 1)), std::free);
  if (object == nullptr) throw std::bad_alloc();
  for (size_t at = 0; at + sizeof at < size; at += 1'000'003) {
    std::memcpy(object.get() + at, &at, sizeof at);
  }
  object.get()[size - 1] = 1;
  return object;
}

// These two run only with --gtest_also_run_disabled_tests.

// GPU buffers take 32 MiB at a time.
TEST(DISABLED_Large, MoreRoundsForOneRankThanForAnother) {
  NEEDS_RANKS(2);
  const Case c = {.object_bytes = {5, 35'000'001, 12'000'000}};
  TryScatterObject(c);
  TryGatherObject(c);
  TryAllGatherObject(c);
}

TEST(DISABLED_Large, ObjectOfOver2GiB) {
  NEEDS_RANKS(2);
  constexpr size_t kSize = (size_t{2} << 30) + 1001;
  const Sparse object = NewSparseObject(muster_rank() < 2 ? kSize : 1);
  std::vector<muster_bytes> objects(muster_world_size());
  objects[1] = {object.get(), muster_rank() == 0 ? kSize : 0};
  muster_bytes result = {};
  EXPECT_OK(muster_scatter_object(MUSTER_WORLD, objects.data(), objects.size(),
                                  &result, 0, Memory(), nullptr));
  const std::string_view got(static_cast<const char*>(result.data),
                             result.size);
  EXPECT_TRUE(got ==
              std::string_view(object.get(), muster_rank() == 1 ? kSize : 0))
      << "the " << got.size() << " bytes are wrong";
  muster_bytes_free(&result);
}

}  // namespace
}  // namespace muster::conformance
