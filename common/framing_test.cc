#include "common/framing.h"

#include <gtest/gtest.h>

#include <vector>

namespace muster {
namespace {

TEST(FrameReaderTest, ReassemblesFramesSplitAnywhere) {
  const std::vector<std::string> sent = {"first", "", std::string(300, '\0')};
  std::string stream;
  for (const std::string& payload : sent) stream += Frame(payload);

  for (size_t piece = 1; piece <= stream.size(); ++piece) {
    FrameReader reader;
    std::vector<std::string> received;
    for (size_t at = 0; at < stream.size(); at += piece) {
      reader.Append(std::string_view(stream).substr(at, piece));
      while (auto payload = reader.Next().value()) received.push_back(*payload);
    }
    EXPECT_EQ(received, sent) << "in pieces of " << piece;
  }
}

TEST(FrameReaderTest, RefusesAHugeLengthBeforeItsBytesArrive) {
  FrameReader reader;
  reader.Append("\xff\xff\xff\x7f");
  EXPECT_TRUE(absl::IsResourceExhausted(reader.Next().status()));
}

}  // namespace
}  // namespace muster
