#include "common/snapshot/rules.h"

#include <gtest/gtest.h>

namespace muster {
namespace {

TEST(TimeBetweenSnapshotsTest, FollowsThePauseAndFrequentFailures) {
  proto::LoopStatus status;
  status.set_pause_ns(150'000'000);
  const auto seconds = [&](absl::Duration between_failures) {
    return absl::ToDoubleSeconds(
        TimeBetweenSnapshots(status, between_failures));
  };
  EXPECT_NEAR(seconds(absl::InfiniteDuration()), 10, 1e-6);
  EXPECT_NEAR(seconds(absl::Hours(1)), 10, 1e-6);
  EXPECT_NEAR(seconds(absl::Seconds(30)), 3, 1e-6);
}

}  // namespace
}  // namespace muster
