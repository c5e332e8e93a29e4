#include "launcher/commands/pipeline/definition.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "launcher/commands/pipeline/plan.h"
#include "launcher/commands/pipeline/yaml_tree.h"

namespace muster::pipeline {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

constexpr char kExample[] = R"(steps:
  search:
    run: [search.py]
    nproc_per_node: 4
  train:
    run: [train.py, --lr, "${lr}"]
    inputs: {lr: search.best.0.lr}
    max_restarts: 2
)";

// The plan, or the error.
std::string Read(const std::string& text) {
  const auto steps = ParsePipeline(text, "f");
  return steps.ok() ? PlanText(*steps, {}, {})
                    : std::string(steps.status().message());
}

std::string Order(const std::string& steps) {
  const auto ordered = ParsePipeline("steps: {" + steps + "}", "f");
  std::string names;
  for (const Step& step : ordered.value()) names += step.name;
  return names;
}

std::string Utf16(const std::u16string& text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

TEST(ParsePipelineTest, ReadsTheExampleHoweverItWasSaved) {
  const std::string plan = R"(1. search
   run: search.py
   nproc_per_node: 4
2. train
   run: train.py --lr ${lr}
   after: search
   input lr: search.best.0.lr
   max_restarts: 2
)";
  const std::string text = kExample;
  const auto newlines = [&](const char* ending) {
    return absl::StrReplaceAll(text, {{"\n", ending}});
  };
  for (const std::string& saved :
       {text, "\xef\xbb\xbf" + text, newlines("\r\n"), newlines("\r"),
        newlines(" # caf\xe9\n\n"), newlines("\t\n\t\n"),
        newlines("\n\t# off\n"), text.substr(0, text.size() - 1),
        "%YAML 1.2\n---\n" + text + "...\n", text + "---\n"}) {
    EXPECT_EQ(Read(saved), plan) << saved;
  }
}

TEST(ParsePipelineTest, ReadsUtf16) {
  const std::u16string text = u"steps: {a: {run: [x, é€😀]}}\r\n";
  for (const bool big_endian : {false, true}) {
    for (const std::u16string& marked : {text, u"\ufeff" + text}) {
      EXPECT_EQ(Read(Utf16(marked, big_endian)), "1. a\n   run: x é€😀\n");
    }
    EXPECT_THAT(Read(Utf16(text + char16_t{0xd800}, big_endian)),
                HasSubstr("not text in UTF-8 or UTF-16"));
  }
}

TEST(ParsePipelineTest, KeepsWordsAsTheyWereWritten) {
  EXPECT_EQ(Read("steps: {a: {run: [-m, p, 0.10, 010, 1e-3, no, '', 'null']}}"),
            "1. a\n   run: -m p 0.10 010 1e-3 no \"\" null\n");
}

TEST(ParsePipelineTest, ExpandsAliasesAndMerges) {
  EXPECT_EQ(Read("x-base: &base {run: &run [x], nnodes: 2, env: {A: b}}\n"
                 "steps:\n  a: {nnodes: 1, <<: *base}\n  b: {run: *run}"),
            "1. a\n   run: x\n   env A: b\n   nnodes: 1\n2. b\n   run: x\n");
}

TEST(ParsePipelineTest, OrdersStepsAsDeclaredWhereItCan) {
  EXPECT_EQ(Order("B: {run: x, depends: A}, A: {run: x}, C: {run: x}"), "ACB");
  EXPECT_EQ(Order("C: {run: x}, A: {run: x, depends: C}, B: {run: x}"), "CAB");
  EXPECT_EQ(Order("A: {run: x, inputs: {v: B.k}}, B: {run: x, depends: [C]}, "
                  "C: {run: x}"),
            "CBA");
}

TEST(ParsePipelineTest, RefusesWithTheNamesAndTheLine) {
  // Each follows three lines, which end inside step a.
  const std::pair<const char*, const char*> cases[] = {
      {"    depends: [a]", "f:4: a cycle: a needs a (line 4)."},
      {"    depends: b\n  b: {run: x, depends: c}\n"
       "  c: {run: x, inputs: {v: b}}",
       "f:5: a cycle: b needs c (line 5), which needs b (line 6)."},
      {"    depends: [trian]\n  train: {run: x}",
       "f:4: step a needs 'trian', which is no step. Did you mean train?"},
      {"    inputs: {v: other.k}", "f:4: step a needs 'other', which is no"},
      {"    nproc-per-node: 2",
       "f:4: step a: unknown key 'nproc-per-node'. Did you mean nproc_per_n"},
      {"b: 1", "f:4: unknown key 'b'."},
      {"  a: {run: y}", "f:4: 'a' is repeated; it is on line 2 too."},
      {"    run: y", "f:4: 'run' is repeated; it is on line 3 too."},
      {"  b: {run: [x, '${l}'], inputs: {lr: a}}",
       "f:4: step b: ${l} is none of its inputs: lr."},
      {"    env: {P: '${HOME}'}", "f:4: step a: ${HOME} is no input"},
      {"  b: {run: [x, '${v'], inputs: {v: a}}", "f:4: step b: ${v is none"},
      {"  b: {run: ['${v}'], inputs: {v: a}}", "f:4: step b: `run` begins"},
      {"  b: {run: [--nnodes=3, x]}", "f:4: step b: `run` begins"},
      {"  b: {run: train.py --lr 1}", "f:4: step b: no shell splits `run`."},
      {"  b: {run: [x, null]}", "f:4: step b: an item of run is empty, null"},
      {"  b: {run: []}", "f:4: step b: nothing to run."},
      {"  b:\n\n\n  c: 1", "f:4: step b: it needs keys"},
      {"  final: {run: x}", "f:4: the name 'final' is reserved."},
      {"  ../b: {run: x}", "f:4: '../b' cannot name this step."},
      {"    inputs: {local_rank: a}", "f:4: the name 'local_rank' is reserved"},
      {"    inputs: {v: 'a.b[0]'}", "f:4: step a: 'a.b[0]' is not a path"},
      {"    inputs: {v: a..b}", "f:4: step a: 'a..b' is not a path"},
      {"    env: [A=b]", "f:4: step a: env must be a map"},
      {"    env: {PET_NNODES: 3}", "f:4: step a: PET_NNODES belongs to the"},
      {"    nnodes: 0", "f:4: step a: nnodes is '0'"},
      {"    max_restarts: -1", "f:4: step a: max_restarts is '-1'"},
      {"    nproc_per_node: 1.5", "f:4: step a: nproc_per_node is '1.5'"},
      {"    framework: keras", "f:4: step a: framework is 'keras'"},
      {"---\nsteps: {}", "f:5: a second document begins here"},
      {"\tb: {run: x}", "f:4: this line is indented with a tab"},
      {"  b:\n    \trun: x", "f:5: this line is indented with a tab"},
      {"  b: {run: [x,\u00a0--lr]}", "f:4: this line has a no-break or"},
      {"  b:\u00a0\n    run: x", "f:4: this line has a no-break or"},
      {"```", "f:4: this is not YAML: unknown token. Remove Markdown's"},
      {"    env: !include e", "f:4: muster does not know the tag !include."},
      {"    env: &e {A: *e}", "f:4: this alias is inside what it names."},
      {"    env: {A: caf\xe9}", "f:4: a value is not UTF-8"},
      {"    env: {A: \"\\0\"}", "f:4: a value is not UTF-8, or has a NUL."},
      {"    env:\n      A: \"open\n  b: {run: x}\n", "f:6: this is not YAML"},
  };
  for (const auto& [lines, error] : cases) {
    EXPECT_THAT(Read(absl::StrCat("steps:\n  a:\n    run: x\n", lines)),
                StartsWith(error));
  }
  EXPECT_THAT(Read("steps:\n  a:\n    run: [x, ${lr}]"),
              HasSubstr("\"${name}\" needs its quotes"));
  for (const char* text : {"", "# only", "steps:", "steps: [a]", "- a", "a"}) {
    EXPECT_THAT(Read(text), StartsWith("f:1: the file needs `steps:`"));
  }
  EXPECT_THAT(Read(","), StartsWith("f:1: this is not YAML"));
}

TEST(ParsePipelineTest, RefusesPastItsLimits) {
  std::string largest = kExample;
  largest.resize(kMaxYamlBytes, '#');
  EXPECT_THAT(Read(largest), StartsWith("1. search"));
  EXPECT_EQ(Read(largest + "#"), "f:1: the file is larger than 256 KiB.");

  const auto nested = [](size_t depth) {
    return absl::StrCat(kExample, "x-a: &a ", std::string(depth, '['),
                        std::string(depth, ']'));
  };
  EXPECT_THAT(Read(nested(16)), StartsWith("1. search"));
  EXPECT_EQ(Read(nested(17)), "f:9: values are nested more than 16 deep.");
  EXPECT_THAT(Read(nested(16) + "\nx-b: [*a]"), StartsWith("f:10: values are"));
  EXPECT_THAT(Read(nested(100'000)), StartsWith("f:9: values are nested"));

  std::string laughs = "x-0: &0 lol\n";
  for (int level = 1; level < 10; ++level) {
    absl::StrAppend(&laughs, "x-", level, ": &", level, " [");
    for (int i = 0; i < 10; ++i) absl::StrAppend(&laughs, "*", level - 1, ", ");
    laughs += "]\n";
  }
  EXPECT_THAT(Read(laughs), StartsWith("f:6: with its aliases expanded"));
  std::string long_words = "x-a: [&a " + std::string(200'000, 'a');
  for (int i = 0; i < 30; ++i) long_words += ", *a";
  EXPECT_THAT(Read(long_words + "]"), HasSubstr("4 MiB of text"));

  std::string chain = "steps:\n  s0: {run: x}\n";
  for (size_t i = 1; i < kMaxSteps; ++i) {
    absl::StrAppend(&chain, "  s", i, ": {run: x, depends: s", i - 1, "}\n");
  }
  EXPECT_THAT(Read(chain), HasSubstr("1000. s999"));
  EXPECT_EQ(Read(chain + "  z: {run: x}"),
            "f:1002: there are over 1000 steps.");
}

}  // namespace
}  // namespace muster::pipeline
