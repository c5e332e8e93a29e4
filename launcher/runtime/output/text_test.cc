#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "launcher/base/template.h"
#include "launcher/base/wording.h"
#include "launcher/core/agent/tail.h"
#include "launcher/runtime/output/console.h"

namespace muster {
namespace {

using ::testing::EndsWith;
using ::testing::StartsWith;

constexpr char kTraceback[] =
    "Traceback (most recent call last):\n"
    "  File \"train.py\", line 88, in step\n"
    "ValueError: loss is NaN";

absl::Time At(int second) { return absl::FromUnixSeconds(second); }

TEST(LinePrefixerTest, KeepsPrefixedLinesApart) {
  const int a = 0;
  const int b = 0;
  LinePrefixer lines;
  EXPECT_EQ(lines.Format(&a, "A:", "one\ntw"), "A:one\nA:tw");
  EXPECT_EQ(lines.Format(&a, "A:", "o"), "o");
  EXPECT_EQ(lines.Format(&b, "B:", "three\n"), "\nB:three\n");
  EXPECT_EQ(lines.Format(&a, "A:", "rest\r\n10%\r20%\r"),
            "A:rest\r\nA:10%\rA:20%\r");
  EXPECT_EQ(lines.Format(&a, "A:", "\n"), "\n");
}

TEST(LinePrefixerTest, AddsNoByteWithoutPrefixes) {
  const int a = 0;
  const int b = 0;
  LinePrefixer lines;
  EXPECT_EQ(lines.Format(&a, "", "\x01\r"), "\x01\r");
  EXPECT_EQ(lines.Format(&b, "", "\xff"), "\xff");
  EXPECT_EQ(lines.EndOpenLine(), "\n");
  EXPECT_EQ(lines.EndOpenLine(), "");
}

TEST(TailTest, DatesATracebackSplitAnywhereOnce) {
  const std::string text = std::string("step 1\n") + kTraceback + "\n";
  const size_t header_end = text.find(":\n") + 1;
  for (size_t split = 0; split <= text.size(); ++split) {
    Tail tail;
    tail.Append(text.substr(0, split), At(1));
    tail.Append(text.substr(split), At(2));
    EXPECT_EQ(tail.raised_at(), At(split >= header_end ? 1 : 2)) << split;
    EXPECT_EQ(tail.Traceback(), kTraceback) << split;
  }
}

TEST(TailTest, FindsTheLastTracebackInPiecesOfAnySize) {
  const std::string text = std::string("terminate called early\n") +
                           std::string(20'000, '.') + "\n" + kTraceback;
  for (const size_t size : {1, 7, 33, 34, 9000, 20'030, 30'000}) {
    Tail tail;
    for (size_t at = 0; at < text.size(); at += size) {
      tail.Append(text.substr(at, size), At(1));
    }
    EXPECT_EQ(tail.Traceback(), kTraceback) << size;
    EXPECT_THAT(tail.LastLines(), EndsWith(kTraceback)) << size;
  }
}

TEST(TailTest, KeepsBothEndsOfADeepTraceback) {
  Tail tail;
  tail.Append("[rank3]: Traceback (most recent call last):\n", At(1));
  for (int i = 0; i < 10000; ++i)
    tail.Append("[rank3]:   File \"a.py\"\n", At(1));
  tail.Append("[rank3]: RecursionError: deep\n", At(1));
  EXPECT_THAT(tail.Traceback(),
              StartsWith("Traceback (most recent call last):\n  ...\n"));
  EXPECT_THAT(tail.Traceback(),
              EndsWith("  File \"a.py\"\nRecursionError: deep"));
}

TEST(TailTest, ShowsLastLinesAsATerminalWould) {
  Tail tail;
  tail.Append("10%\r90%\n\x1b[31mred\x1b[0m\n\n", At(1));
  EXPECT_EQ(tail.LastLines(), "90%\nred");
}

TEST(BlamesPeerTest, KnowsACollectivesConnectionFromAnother) {
  EXPECT_TRUE(BlamesPeer("[gloo/tcp/pair.cc:534] Connection closed by peer"));
  EXPECT_TRUE(BlamesPeer(
      "[gloo/tcp/pair.cc:525] Read error: Connection reset by peer"));
  EXPECT_FALSE(BlamesPeer("botocore: Connection reset by peer"));
  EXPECT_FALSE(BlamesPeer("NCCL: out of memory"));
}

TEST(PrintableTest, EscapesControlsAndBrokenUtf8) {
  EXPECT_EQ(Printable("größe\t\x1b]0;x\a"), "größe\t\\x1b]0;x\\x07");
  EXPECT_EQ(Printable("\xc2\x9b\xff\xe2\x82"), "\\xc2\\x9b\\xff\\xe2\\x82");
}

TEST(PrintableTest, KeepsOnlyWhatProtobufAccepts) {
  EXPECT_EQ(Printable("€😀"), "€😀");
  EXPECT_EQ(Printable("\xc0\xaf"), "\\xc0\\xaf");
  EXPECT_EQ(Printable("\xed\xa0\x80"), "\\xed\\xa0\\x80");
  EXPECT_EQ(Printable("\xf4\x90\x80\x80"), "\\xf4\\x90\\x80\\x80");
}

TEST(BriefTest, RoundsToWhatMatters) {
  EXPECT_EQ(Brief(absl::Milliseconds(250)), "0.25s");
  EXPECT_EQ(Brief(absl::Seconds(45.4)), "45s");
  EXPECT_EQ(Brief(absl::Minutes(5)), "5m");
  EXPECT_EQ(Brief(absl::Seconds(8050)), "2h14m");
}

TEST(SubstituteTest, FollowsPythonsTemplates) {
  EXPECT_EQ(Substitute("$a ${a}b $ab $$a $ ${a ${c} $", {{"a", "1"}}),
            "1 1b $ab $a $ ${a ${c} $");
}

}  // namespace
}  // namespace muster
