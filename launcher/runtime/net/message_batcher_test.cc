#include "launcher/runtime/net/message_batcher.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "proto/control.pb.h"

namespace muster {
namespace {

using proto::MasterMessage;
using ::testing::ElementsAre;
using Notices = std::vector<std::string>;

// What the receiver gets, batch by batch.
std::vector<Notices> Send(const Notices& notices) {
  MessageBatcher<MasterMessage> batcher;
  for (const std::string& notice : notices) {
    MasterMessage message;
    message.set_notice(notice);
    batcher.Add(message);
  }
  std::vector<Notices> batches;
  while (batcher.waiting() > 0) {
    MasterMessage batch = batcher.TakeBatch();
    batches.emplace_back();
    Unbatch(batch, [&](const MasterMessage& message) {
      EXPECT_EQ(message.batched_size(), 0);
      batches.back().push_back(message.notice());
    });
  }
  return batches;
}

TEST(MessageBatcherTest, WaitingMessagesGoTogetherAndInOrder) {
  EXPECT_THAT(Send({"a", "b", "c"}), ElementsAre(Notices{"a", "b", "c"}));
}

TEST(MessageBatcherTest, ALargeMessageBeginsANewBatch) {
  const std::string large(MessageBatcher<MasterMessage>::kMaxBatchedBytes, 'x');
  EXPECT_THAT(Send({"a", large, "b"}),
              ElementsAre(Notices{"a"}, Notices{large, "b"}));
}

}  // namespace
}  // namespace muster
