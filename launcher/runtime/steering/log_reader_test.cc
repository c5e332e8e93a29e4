#include "launcher/runtime/steering/log_reader.h"

#include <gtest/gtest.h>

#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <utility>

namespace muster {
namespace {

std::string Noise(size_t size, unsigned seed) {
  std::mt19937 random(seed);
  std::string text(size, '\0');
  for (char& byte : text) byte = static_cast<char>(random());
  return text;
}

TEST(BacklogTest, KeepsTheEndWhateverThePieces) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    Backlog backlog("");
    std::string all;
    for (int i = 0; i < 10; ++i) {
      const std::string piece = Noise(random() % (2 << random() % 18), i);
      backlog.Append(piece, absl::UnixEpoch());
      all += piece;
      const size_t kept = std::min(all.size(), Backlog::kKeptBytes);
      ASSERT_EQ(backlog.first_kept(), all.size() - kept);
      const size_t from = backlog.first_kept() + random() % (kept + 1);
      const size_t size = random() % (2 * Backlog::kKeptBytes);
      ASSERT_EQ(backlog.Read(from, size), all.substr(from, size));
    }
  }
}

class LogReaderTest : public testing::Test {
 protected:
  struct Stream {
    std::string text;
    uint64_t skipped = 0;
  };

  static WatchedGeneration Generation(uint32_t number,
                                      const std::string& file = "") {
    WatchedGeneration generation{.number = number};
    for (uint32_t rank = 0; rank < 2; ++rank) {
      generation.workers.push_back(
          {.rank = rank, .output = {std::make_shared<Backlog>(file)}});
    }
    return generation;
  }

  void Print(const WatchedGeneration& generation, uint32_t rank,
             const std::string& text) {
    generation.workers[rank].output[0]->Append(text, absl::UnixEpoch());
    if (reader_) reader_->Pump();
  }

  void Begin(const WatchedGeneration& generation) {
    request_.set_window(kWindow);
    reader_.emplace(loop_, request_, RankSet::All(2),
                    [this](const auto& logs) { OnLogs(logs); });
    reader_->Add(generation);
  }

  void OnLogs(const proto::SteeringReply::Logs& logs) {
    for (const proto::LogPiece& piece : logs.pieces()) {
      Stream& stream = streams_[{piece.generation(), piece.rank()}];
      stream.skipped += piece.skipped();
      if (!request_.has_last_bytes()) {
        EXPECT_EQ(piece.offset(), stream.skipped + stream.text.size());
      }
      stream.text += piece.text();
      received_ += piece.text().size();
    }
    if (logs.done()) loop_.Stop();
    if (confirms_) loop_.Post([this] { reader_->Confirm(received_); });
  }

  static constexpr size_t kWindow = 4096;

  Loop loop_;
  proto::SteeringRequest::Inquiry::Logs request_;
  std::optional<LogReader> reader_;
  std::map<std::pair<uint32_t, uint32_t>, Stream> streams_;
  uint64_t received_ = 0;
  bool confirms_ = false;
};

TEST_F(LogReaderTest, SaysWhatIsNoLongerKept) {
  const WatchedGeneration generation = Generation(1);
  const std::string text = Noise(Backlog::kKeptBytes + 100, 1);
  Print(generation, 1, text);
  confirms_ = true;
  Begin(generation);
  loop_.Run();
  EXPECT_EQ((streams_[{1, 1}].skipped), 100);
  EXPECT_EQ((streams_[{1, 1}].text), text.substr(100));
}

TEST_F(LogReaderTest, TakesTheRestFromTheLogFile) {
  const std::string path = testing::TempDir() + "/stdout.log";
  const std::string text = Noise(3 * Backlog::kKeptBytes, 2);
  std::ofstream(path) << text;
  const WatchedGeneration generation = Generation(1, path);
  Print(generation, 0, text);
  confirms_ = true;
  Begin(generation);
  loop_.Run();
  EXPECT_EQ((streams_[{1, 0}].text), text);
}

TEST_F(LogReaderTest, GivesUpOnALogFileThatIsGone) {
  const WatchedGeneration generation = Generation(1, "/nonexistent");
  Print(generation, 0, Noise(Backlog::kKeptBytes + 7, 3));
  confirms_ = true;
  Begin(generation);
  loop_.Run();
  EXPECT_EQ((streams_[{1, 0}].skipped), 7);
}

TEST_F(LogReaderTest, BeginsNearTheEndIfAsked) {
  const WatchedGeneration generation = Generation(1);
  Print(generation, 0, "one\ntwo\n");
  request_.set_last_bytes(4);
  Begin(generation);
  EXPECT_EQ((streams_[{1, 0}].text), "two\n");
  EXPECT_EQ((streams_[{1, 0}].skipped), 0);
}

TEST_F(LogReaderTest, ALoudRankFillsNoMoreThanTheWindowAndHidesNoOther) {
  const WatchedGeneration generation = Generation(1);
  request_.set_follow(true);
  Begin(generation);
  Print(generation, 0, Noise(5 * kWindow, 4));
  Print(generation, 1, "quiet");
  EXPECT_EQ(received_, kWindow);
  reader_->Confirm(received_);
  EXPECT_EQ(received_, 2 * kWindow);
  EXPECT_EQ((streams_[{1, 1}].text), "quiet");
}

TEST_F(LogReaderTest, LastWordsGoOutPastTheWindowAndBeforeTheNextGeneration) {
  const WatchedGeneration first = Generation(1);
  request_.set_follow(true);
  Begin(first);
  const std::string text = Noise(3 * kWindow, 5);
  Print(first, 0, text);
  reader_->Flush();
  EXPECT_EQ((streams_[{1, 0}].text), text);

  const WatchedGeneration second = Generation(2);
  reader_->Add(second);
  Print(second, 0, "again");
  EXPECT_EQ(received_, text.size());
  reader_->Confirm(received_);
  EXPECT_EQ((streams_[{2, 0}].text), "again");
}

}  // namespace
}  // namespace muster
