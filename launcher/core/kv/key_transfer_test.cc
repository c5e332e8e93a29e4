#include "launcher/core/kv/key_transfer.h"

#include <gtest/gtest.h>

#include <memory>
#include <string>

#include "absl/strings/str_join.h"
#include "common/store_rules.h"

namespace muster {
namespace {

Record KeyRecord(const std::string& name, const std::string& value) {
  return {.name = name,
          .body = std::make_shared<const Value>(Value::Of(value))};
}

class KeyTransferTest : public testing::Test {
 protected:
  KeyTransferTest() { new_version_.set_changes(2); }

  KeySender Sender(uint64_t id, KeySender::Kind kind,
                   const KeyRecords& records) {
    return {id, kind, records, new_version_};
  }

  // Each part arrives twice.
  void Move(KeySender& sender) {
    const proto::KeyCopyMessage part = sender.NextPart();
    EXPECT_LT(part.ByteSizeLong(), 5 * kPieceBytes);
    const auto receipt = receiver_.OnPart(part, keys_, version_);
    EXPECT_TRUE(receipt && sender.IsReceipt(*receipt));
    EXPECT_FALSE(receiver_.OnPart(part, keys_, version_));
  }

  std::string Text(const std::string& name) {
    return keys_.contains(name)
               ? absl::StrJoin(keys_.at(name).body->pieces(), "")
               : "none";
  }
  bool IsCurrent() const { return IsSame(version_, new_version_); }

 private:
  KeyReceiver receiver_;
  KeyRecords keys_ = {{"old", KeyRecord("old", "1")},
                      {"kept", KeyRecord("kept", "2")}};
  proto::KeysVersion version_;
  proto::KeysVersion new_version_;
};

TEST_F(KeyTransferTest, ChangesAddReplaceAndDelete) {
  const std::string large = std::string(10 * kPieceBytes, 'a') + "z";
  KeySender sender = Sender(1, KeySender::Kind::kChanges,
                            {{"empty", KeyRecord("empty", "")},
                             {"large", KeyRecord("large", large)},
                             {"old", {.name = "old"}}});
  while (!sender.all_sent()) Move(sender);
  EXPECT_TRUE(IsCurrent());
  EXPECT_EQ(Text("empty"), "");
  EXPECT_EQ(Text("large"), large);
  EXPECT_EQ(Text("old"), "none");
  EXPECT_EQ(Text("kept"), "2");
}

TEST_F(KeyTransferTest, ATransferThatBreaksOffLeavesTheFormerCopy) {
  KeySender broken =
      Sender(1, KeySender::Kind::kWholeCopy,
             {{"a", KeyRecord("a", "3")},
              {"b", KeyRecord("b", std::string(10 * kPieceBytes, 'b'))}});
  Move(broken);
  EXPECT_FALSE(IsCurrent());
  EXPECT_EQ(Text("a"), "none");
  EXPECT_EQ(Text("old"), "1");

  KeySender next =
      Sender(2, KeySender::Kind::kWholeCopy, {{"c", KeyRecord("c", "4")}});
  Move(next);
  EXPECT_TRUE(IsCurrent());
  EXPECT_EQ(Text("a"), "none");
  EXPECT_EQ(Text("c"), "4");
  EXPECT_EQ(Text("old"), "none");
}

}  // namespace
}  // namespace muster
