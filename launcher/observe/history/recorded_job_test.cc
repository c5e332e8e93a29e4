#include "launcher/observe/history/recorded_job.h"

#include <gtest/gtest.h>

namespace muster {
namespace {

TEST(RecordedJobTest, AnAccountWithPartsThatDoNotExistIsImplausible) {
  proto::JobRecord record;
  record.mutable_timeline()->set_id(1);
  proto::Account& account =
      *record.mutable_timeline()->mutable_omitted_account();
  account.mutable_us()->Resize(proto::Account::Part_ARRAYSIZE, 1);
  EXPECT_TRUE(IsPlausible(record));
  account.add_us(1);
  EXPECT_FALSE(IsPlausible(record));
}

}  // namespace
}  // namespace muster
