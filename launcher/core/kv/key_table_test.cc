#include "launcher/core/kv/key_table.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "launcher/core/kv/value_cache.h"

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

struct ListLedger : JobStorage {
  absl::Status CheckRoom(const Demand& /*demand*/) override { return disk; }
  void Write(Record record) override { records.push_back(std::move(record)); }
  void Erase(Record::Kind /*kind*/, std::string /*name*/) override {}
  void EndGeneration() override {}

  absl::Status disk;
  std::vector<Record> records;
};

TEST(KeyTableTest, ALaterRunHasTheKeysButNeverReusesAVersion) {
  ListLedger storage;
  KeyTable first;
  first.SetStorage(&storage);
  const Key kept = {Key::Space::kUser, "category", "kept"};
  ASSERT_TRUE(Write(first, kept, "1", Lifetime::kJob));
  ASSERT_TRUE(Write(first, User("brief"), "2"));
  storage.disk = absl::ResourceExhaustedError("the disk is full");
  EXPECT_FALSE(Write(first, User("refused"), "3"));

  KeyTable second;
  second.BeginRun(1);
  for (const Record& record : storage.records)
    ASSERT_TRUE(second.Restore(record));
  EXPECT_THAT(second.Names(User(""), "", 9), ElementsAre("brief"));
  ASSERT_TRUE(Write(second, User("new"), "4"));
  EXPECT_GT(second.Find(User("new"))->version,
            first.Find(User("brief"))->version);
  second.EndGeneration();
  EXPECT_EQ(second.Find(User("brief")), nullptr);
  EXPECT_EQ(second.Find(kept)->version, first.Find(kept)->version);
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
