#include "launcher/core/kv/key_replicator.h"

#include <gtest/gtest.h>

#include <deque>
#include <map>
#include <utility>

#include "launcher/core/kv/key_copy.h"

namespace muster {
namespace {

// A master with two holders, of which the first alone is a quorum.
class KeyReplicatorTest : public testing::Test {
 protected:
  KeyReplicatorTest() {
    for (const uint64_t node : {1, 2}) {
      proto::Hello hello;
      hello.set_node_id(node);
      nodes_[node].OnNewStream(hello);
      replicator_.OnHello(hello, /*trusted=*/true);
    }
    replicator_.SetHolders({1, 2});
    replicator_.BeginGeneration(1);
  }

  void Write() {
    ASSERT_TRUE(
        table_.Write({.name = "key"}, Value::Of("1"), Lifetime::kJob).ok());
  }

  // Delivers messages until the writes may be acknowledged, or none is left.
  bool Commit() {
    while (!replicator_.Commit()) {
      if (sent_.empty()) return false;
      const auto [node, message] = sent_.front();
      sent_.pop_front();
      if (!nodes_.contains(node)) continue;
      if (const auto answer = nodes_[node].OnMessage(message))
        replicator_.OnMessage(node, *answer);
    }
    return true;
  }

  KeyTable table_;
  std::map<uint64_t, KeyCopy> nodes_;
  std::deque<std::pair<uint64_t, proto::KeyCopyMessage>> sent_;
  KeyReplicator replicator_{
      table_,
      /*master_id=*/7,
      {.send =
           [this](uint64_t node, proto::KeyCopyMessage message) {
             sent_.emplace_back(node, std::move(message));
           },
       .is_quorum = [](const auto& holds) { return holds(1); }}};
};

TEST_F(KeyReplicatorTest, AHolderThatIsLostAmidAWriteIsKnownToLackIt) {
  Write();
  ASSERT_TRUE(Commit());
  nodes_.erase(2);
  Write();
  ASSERT_FALSE(Commit());
  replicator_.OnNodeRemoved(2);
  ASSERT_TRUE(Commit());
  EXPECT_EQ(replicator_.needed().changes(), 2);

  // It may have got that write after all, but not the next.
  Write();
  ASSERT_TRUE(Commit());
  EXPECT_EQ(replicator_.needed().changes(), 3);
}

}  // namespace
}  // namespace muster
