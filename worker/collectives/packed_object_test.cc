#include "worker/collectives/packed_object.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace muster::worker {
namespace {

class PackedObjectTest : public testing::TestWithParam<muster_codec> {
 protected:
  absl::StatusOr<Blob> Open(const ObjectHeader& header, ConstBytes payload) {
    return Unpack(header, *Blob::CopyOf(payload), call_);
  }

  Failure failure_;
  Call call_ = {Deadline(std::chrono::minutes(1)), failure_};
};

TEST_P(PackedObjectTest, SurvivesAtEverySize) {
  for (const size_t size : {0, 1, 5, 1000, 8 << 20, (8 << 20) + 1}) {
    const std::vector<std::byte> object(size, std::byte{7});
    const PackedObject packed = *Pack(object, GetParam(), call_);
    EXPECT_LE(packed.payload.size(), size < 1000 ? size : size / 10);
    EXPECT_TRUE(AllocatePayload(packed.header, size).ok());
    EXPECT_TRUE(std::ranges::equal(Open(packed.header, packed.payload)->bytes(),
                                   object));
  }
}

TEST_P(PackedObjectTest, NoiseTravelsAsItIs) {
  std::vector<uint32_t> noise(1000);
  std::ranges::generate(noise, std::mt19937(1));  // NOLINT: repeatable
  const ConstBytes object = std::as_bytes(std::span(noise));
  EXPECT_EQ(Pack(object, GetParam(), call_)->payload.data(), object.data());
}

TEST_P(PackedObjectTest, DecodingIsBounded) {
  const std::vector<std::byte> object(100'000);
  const PackedObject packed = *Pack(object, GetParam(), call_);
  EXPECT_TRUE(absl::IsResourceExhausted(
      AllocatePayload(packed.header, object.size() - 1).status()));
  for (const size_t claimed : {object.size() - 1, object.size() + 1}) {
    ObjectHeader header = packed.header;
    header.size = claimed;
    EXPECT_TRUE(absl::IsDataLoss(Open(header, packed.payload).status()));
  }
  for (size_t kept = 0; kept < packed.payload.size(); ++kept) {
    ASSERT_FALSE(Open(packed.header, packed.payload.first(kept)).ok());
  }
  failure_.Set(absl::CancelledError());
  EXPECT_TRUE(absl::IsCancelled(Open(packed.header, packed.payload).status()));
}

INSTANTIATE_TEST_SUITE_P(, PackedObjectTest,
                         testing::Values(MUSTER_ZSTD, MUSTER_LZ4));

}  // namespace
}  // namespace muster::worker
