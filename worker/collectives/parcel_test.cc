#include "worker/collectives/parcel.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace muster::worker {
namespace {

class ParcelTest : public testing::TestWithParam<muster_codec> {
 protected:
  absl::StatusOr<Blob> Open(const Label& label, ConstBytes packed) {
    return Unpack(label, *Blob::CopyOf(packed), call_);
  }

  Failure failure_;
  Call call_ = {Deadline(std::chrono::minutes(1)), failure_};
};

TEST_P(ParcelTest, SurvivesAtEverySize) {
  for (const size_t size : {0, 1, 5, 1000, 8 << 20, (8 << 20) + 1}) {
    const std::vector<std::byte> object(size, std::byte{7});
    const Parcel parcel = *Pack(object, GetParam(), call_);
    EXPECT_LE(parcel.packed.size(), size < 1000 ? size : size / 10);
    EXPECT_TRUE(MakeRoom(parcel.label, size).ok());
    EXPECT_TRUE(
        std::ranges::equal(Open(parcel.label, parcel.packed)->bytes(), object));
  }
}

TEST_P(ParcelTest, NoiseTravelsAsItIs) {
  std::vector<uint32_t> noise(1000);
  std::ranges::generate(noise, std::mt19937(1));  // NOLINT: repeatable
  const ConstBytes object = std::as_bytes(std::span(noise));
  EXPECT_EQ(Pack(object, GetParam(), call_)->packed.data(), object.data());
}

TEST_P(ParcelTest, DecodingIsBounded) {
  const std::vector<std::byte> object(100'000);
  const Parcel parcel = *Pack(object, GetParam(), call_);
  EXPECT_TRUE(absl::IsResourceExhausted(
      MakeRoom(parcel.label, object.size() - 1).status()));
  for (const size_t claimed : {object.size() - 1, object.size() + 1}) {
    Label label = parcel.label;
    label.size = claimed;
    EXPECT_TRUE(absl::IsDataLoss(Open(label, parcel.packed).status()));
  }
  for (size_t kept = 0; kept < parcel.packed.size(); ++kept) {
    ASSERT_FALSE(Open(parcel.label, parcel.packed.first(kept)).ok());
  }
  failure_.Set(absl::CancelledError());
  EXPECT_TRUE(absl::IsCancelled(Open(parcel.label, parcel.packed).status()));
}

INSTANTIATE_TEST_SUITE_P(, ParcelTest,
                         testing::Values(MUSTER_ZSTD, MUSTER_LZ4));

}  // namespace
}  // namespace muster::worker
