#include "launcher/keys/key_table.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "launcher/keys/value_cache.h"

namespace muster {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Key User(const std::string& name) { return {.name = name}; }

bool Write(KeyTable& table, const Key& key, const std::string& value,
           Lifetime lifetime = Lifetime::kGeneration) {
  return table.Write(key, Value::Of(value), lifetime).ok();
}

TEST(KeyTableTest, Guarantee2OnlyKeysOfTheJobOutliveAGeneration) {
  KeyTable table;
  ASSERT_TRUE(Write(table, User("brief"), "1"));
  ASSERT_TRUE(Write(table, User("kept"), "1", Lifetime::kJob));
  ASSERT_TRUE(Write(table, User("kept"), "2"));
  table.EndGeneration();
  EXPECT_THAT(table.Names(User(""), "", 9), ElementsAre("kept"));
  EXPECT_THAT(table.Find(User("kept"))->value->pieces(), ElementsAre("2"));
}

TEST(KeyTableTest, NamesKeepToTheirPrefixCategoryAndSpace) {
  KeyTable table;
  for (const Key& key : {User("a"), User("b"), User("b1"), User("b2"),
                         User("c"), Key{.category = "b", .name = "b"},
                         Key{Key::Space::kLibrary, "", "b3"}}) {
    ASSERT_TRUE(Write(table, key, ""));
  }
  EXPECT_THAT(table.Names(User("b"), "", 9), ElementsAre("b", "b1", "b2"));
  EXPECT_THAT(table.Names(User("b"), "b", 1), ElementsAre("b1"));
  EXPECT_THAT(table.Names(User(""), "b2", 9), ElementsAre("c"));
}

TEST(KeyTableTest, AFullTableTakesOverwritesAndTheLibrarysKeys) {
  KeyTable table(KeyTable::kBytesPerKey + 3);
  ASSERT_TRUE(Write(table, User("a"), "123"));
  EXPECT_THAT(table.CheckRoom(User("b"), 0).ToString(),
              HasSubstr("kv_quota_mb"));
  EXPECT_FALSE(Write(table, User("a"), "1234"));
  EXPECT_TRUE(Write(table, User("a"), "456"));
  EXPECT_TRUE(Write(table, {Key::Space::kLibrary, "", "gloo"}, "address"));
  table.EndGeneration();
  EXPECT_TRUE(Write(table, User("b"), "789"));
}

TEST(KeyTableTest, ASaverHearsOfTheJobsKeysAndCanRefuse) {
  KeyTable table;
  std::vector<std::string> heard;
  absl::Status disk;
  table.SetSaver([&](const Key& key, const Value* value) {
    heard.push_back(key.name + (value ? "=" + value->pieces()[0] : " deleted"));
    return disk;
  });
  table.Restore(User("old"), Value::Of("0"));
  ASSERT_TRUE(Write(table, User("brief"), "1"));
  ASSERT_TRUE(Write(table, User("old"), "2"));
  disk = absl::DataLossError("the disk is full");
  EXPECT_FALSE(Write(table, User("new"), "3", Lifetime::kJob));
  EXPECT_EQ(table.Erase(User("old")), disk);
  table.EndGeneration();
  EXPECT_THAT(heard, ElementsAre("old=2", "new=3", "old deleted"));
  EXPECT_THAT(table.Names(User(""), "", 9), ElementsAre("old"));
}

TEST(ValueCacheTest, DropsWhatWasUsedLongestAgo) {
  ValueCache cache(2'100'000);
  const auto insert = [&](const std::string& name, uint64_t version) {
    cache.Insert(User(name), version, std::make_shared<Copy>(1'000'000));
  };
  insert("a", 1);
  insert("b", 2);
  EXPECT_NE(cache.Find(User("a"), 1), nullptr);
  insert("c", 3);
  EXPECT_EQ(cache.Find(User("b"), 2), nullptr);
  insert("c", 4);
  EXPECT_EQ(cache.Find(User("c"), 3), nullptr);
  EXPECT_NE(cache.Find(User("a"), 1), nullptr);
}

}  // namespace
}  // namespace muster
