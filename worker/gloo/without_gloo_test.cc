// Built with MUSTER_WITHOUT_GLOO, and not linked with Gloo.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "worker/gloo/backend.h"

namespace muster::worker {
namespace {

TEST(WithoutGlooTest, ConnectingFailsAtOnceAndSaysWhy) {
  Failure failure;
  const Call call = {Deadline(std::chrono::minutes(1)), failure};
  const auto job = Job::Join({}, call);
  ASSERT_TRUE(job.ok()) << job.status();
  const Team team(0, {0, 1}, 0);
  const absl::Status status = ConnectGloo(**job, team, call).status();
  EXPECT_TRUE(absl::IsUnavailable(status)) << status;
  EXPECT_THAT(std::string(status.message()), testing::HasSubstr("has no Gloo"));
}

}  // namespace
}  // namespace muster::worker
