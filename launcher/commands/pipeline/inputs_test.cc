#include "launcher/commands/pipeline/inputs.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "launcher/base/template.h"
#include "launcher/commands/pipeline/json_text.h"

namespace muster::pipeline {
namespace {

using testing::HasSubstr;

std::string Shown(const absl::StatusOr<std::string>& text) {
  return text.ok() ? *text : "error: " + std::string(text.status().message());
}

std::string Find(const std::string& path, const std::string& result) {
  return Shown(
      FindInput(ParseInputPath(path).value(), CompactJson(result, 9).value()));
}

TEST(CompactJsonTest, ChangesNoNumberAndNoString) {
  const std::string huge(400, '9');
  EXPECT_EQ(Shown(CompactJson("\xef\xbb\xbf [ -0, 0.10, 1E-05,\r\n" + huge +
                                  R"(, " \\", "\u00e9 \" é" ] )",
                              1)),
            "[-0,0.10,1E-05," + huge + R"(," \\","\u00e9 \" é"])");
}

TEST(CompactJsonTest, RefusesAllElse) {
  for (const std::string& text :
       std::vector<std::string>{"",
                                "{",
                                "{} {}",
                                "{'a': 1}",
                                "[1,]",
                                "\"\xff\"",
                                {"1\0x", 3},
                                "\xef\xbb\xbf\xef\xbb\xbf[]"}) {
    EXPECT_THAT(Shown(CompactJson(text, 9)), HasSubstr("error: is not JSON"));
  }
  for (const char* text : {"[NaN]", "{\"a\": -Infinity}"}) {
    EXPECT_THAT(Shown(CompactJson(text, 9)), HasSubstr("has no NaN"));
  }
  EXPECT_EQ(Shown(CompactJson("[[],[]]", 2)), "[[],[]]");
  EXPECT_EQ(Shown(CompactJson(std::string(1 << 20, '['), 2)),
            "error: is nested more than 2 deep");
}

TEST(FindInputTest, FollowsKeysAndIndices) {
  EXPECT_EQ(Find("A.best.score", R"({"best": {"score": 0}})"), "0");
  const std::string result =
      R"({"x": "],}", "l": [null, {"0": [false]}, ""], "\u00e9": 1, "é": 2})";
  EXPECT_EQ(Find("A.l.0", result), "null");
  EXPECT_EQ(Find("A.l.1.0", result), "[false]");
  EXPECT_EQ(Find("A.l.-1", result), "\"\"");
  EXPECT_EQ(Find("A.é", result), "2");
  EXPECT_EQ(Find("A", "[1, 2]"), "[1,2]");
}

TEST(FindInputTest, NamesTheMissingPart) {
  const std::string result = R"({"best": {"score": 0}, "l": [1], "e": {}})";
  EXPECT_EQ(Find("A.best.loss", result),
            "error: A.best has no key 'loss': it has score");
  EXPECT_EQ(Find("A.e.k", result), "error: A.e has no key 'k': it is empty");
  EXPECT_EQ(Find("A.best.score.0", result),
            "error: A.best.score has no part '0': it is 0");
  for (const std::string item : {"1", "-2", "x", "99999999999999999999"}) {
    EXPECT_EQ(Find("A.l." + item, result),
              "error: A.l has no item '" + item + "': it is a list of 1");
  }
  EXPECT_THAT(Shown(FindInput({.step = "A"}, "")),
              HasSubstr("step A wrote no result"));
}

TEST(FillTest, ReplacesOnce) {
  const InputValues values = {{"n", "1e-05"},
                              {"list", R"([1,"a"])"},
                              {"s", R"("$local_rank $$ ${n} \"\n$")"}};
  const struct {
    const char* text;
    const char* argument;  // as local rank 7 gets it
    const char* variable;
  } cases[] = {
      {"--lr=${n},${list}", R"(--lr=1e-05,[1,"a"])", R"(--lr=1e-05,[1,"a"])"},
      {"${s}local_rank", "$local_rank $$ ${n} \"\n$local_rank",
       "$local_rank $$ ${n} \"\n$local_rank"},
      {"$${n} $$${n} $n $", "${n} $1e-05 $n $", "${n} $1e-05 $n $"},
      {"$local_rank${n} $local_ranks $$local_rank",
       "71e-05 $local_ranks $local_rank",
       "$local_rank1e-05 $local_ranks $local_rank"},
  };
  for (const auto& [text, argument, variable] : cases) {
    EXPECT_EQ(
        Substitute(Shown(FillArgument(text, values)), {{"local_rank", "7"}}),
        argument);
    EXPECT_EQ(Shown(FillVariable(text, values)), variable);
  }
}

TEST(FillTest, RefusesWhatLinuxCannotPass) {
  const auto fill = [](const std::string& value) {
    return FillArgument("${v}", {{"v", JsonString(value)}});
  };
  EXPECT_TRUE(fill(std::string((128 << 10) - 1, '$')).ok());
  EXPECT_THAT(Shown(fill(std::string(128 << 10, 'a'))), HasSubstr("128 KiB"));
  EXPECT_THAT(Shown(fill({"a\0b", 3})), HasSubstr("${v} has a NUL"));
}

}  // namespace
}  // namespace muster::pipeline
