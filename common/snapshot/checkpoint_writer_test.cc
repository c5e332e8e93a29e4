#include "common/snapshot/checkpoint_writer.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/snapshot/checkpoints.h"
#include "common/snapshot/manifest.h"
#include "common/snapshot/part_file.h"

namespace muster {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class CheckpointWriterTest : public testing::Test {
 protected:
  CheckpointWriterTest() {
    options_.set_folder(absl::StrCat(testing::TempDir(), "/", RandomBits()));
    options_.set_keep(2);
    EXPECT_TRUE(PrepareFolder(options_.folder()).ok());
  }

  proto::Part NewPart(const std::string& name, const std::string& bytes) {
    const std::string path = absl::StrCat(options_.folder(), "-", RandomBits());
    std::ofstream(path) << bytes;
    UniqueFd file(open(path.c_str(), O_RDONLY));
    proto::Part part;
    part.set_name(name);
    part.set_size(bytes.size());
    part.set_digest(*DigestOf(file.get(), bytes.size()));
    files_.try_emplace(part.digest(), std::move(file));
    return part;
  }

  proto::Snapshot OneRank(uint64_t step, uint64_t run, uint32_t rank,
                          uint32_t world_size = 2) {
    proto::Snapshot snapshot;
    snapshot.mutable_id()->set_step(step);
    snapshot.mutable_id()->set_run(run);
    snapshot.set_world_size(world_size);
    proto::RankState& state = *snapshot.add_ranks();
    state.set_rank(rank);
    *state.add_parts() = NewPart("shared", absl::StrCat(step, "/", run));
    *state.add_parts() = NewPart("rank", absl::StrCat(step, run, rank));
    return snapshot;
  }

  bool Write(const proto::Snapshot& snapshot) {
    const auto whole =
        WriteSnapshot(options_, snapshot, [&](const proto::Part& part) {
          return files_.at(part.digest()).get();
        });
    EXPECT_TRUE(whole.ok()) << whole.status();
    return whole.value_or(false);
  }

  std::vector<uint64_t> Steps() { return StepsInFolder(options_.folder()); }
  absl::Status Verify(uint64_t step) {
    return VerifyCheckpoint(options_.folder(), step,
                            [](uint32_t) { return true; });
  }

  proto::LoopOptions options_;
  std::map<std::string, UniqueFd> files_;
};

// The value is that of `printf abc | xxhsum -H2`.
TEST_F(CheckpointWriterTest, DigestsAreThoseOfXxhsum) {
  EXPECT_EQ(absl::BytesToHexString(NewPart("rank", "abc").digest()),
            "06b05ab6733a618578af5f94892f3950");
}

TEST_F(CheckpointWriterTest, RanksOfTwoRunsMakeNoCheckpoint) {
  EXPECT_FALSE(Write(OneRank(5, /*run=*/1, 0)));
  EXPECT_FALSE(Write(OneRank(5, /*run=*/2, 1)));
  EXPECT_THAT(Steps(), IsEmpty());
  EXPECT_TRUE(Write(OneRank(5, /*run=*/2, 0)));
  EXPECT_TRUE(Verify(5).ok());
  EXPECT_THAT(NamesIn(options_.folder() + kOwnSubfolder), ElementsAre("id"));
}

TEST_F(CheckpointWriterTest, ADraftThatLacksAFileIsNotCompleted) {
  const proto::Snapshot first = OneRank(5, 1, 0);
  Write(first);
  ASSERT_TRUE(std::filesystem::remove(
      absl::StrCat(options_.folder(), kOwnSubfolder, "/draft-5-1/",
                   FileNameOf(first.ranks(0).parts(1)))));
  EXPECT_FALSE(Write(OneRank(5, 1, 1)));
  CompleteDrafts(options_);
  EXPECT_THAT(Steps(), IsEmpty());
}

TEST_F(CheckpointWriterTest, ADeadWritersFileIsTakenOver) {
  const proto::Snapshot snapshot = OneRank(5, 1, 0, /*world_size=*/1);
  const std::string draft = options_.folder() + kOwnSubfolder + "/draft-5-1/";
  std::filesystem::create_directory(draft);
  std::ofstream(draft + FileNameOf(snapshot.ranks(0).parts(0)) + ".tmp0")
      << "5";
  EXPECT_TRUE(Write(snapshot));
  EXPECT_TRUE(Verify(5).ok());
  EXPECT_EQ(NamesIn(CheckpointPath(options_.folder(), 5)).size(), 3);
}

TEST_F(CheckpointWriterTest, OneWritersErrorLeavesTheOthersFiles) {
  Write(OneRank(5, 1, 0));
  const proto::Snapshot second = OneRank(5, 1, 1);
  EXPECT_FALSE(WriteSnapshot(options_, second, [](const proto::Part&) {
                 return -1;
               }).ok());
  EXPECT_TRUE(Write(second));
}

TEST_F(CheckpointWriterTest, AFailedListingIsAnError) {
  proto::LoopReport::Opening found;
  EXPECT_FALSE(ListCheckpoints(options_.folder() + "/gone", found).ok());
}

TEST_F(CheckpointWriterTest, ManyWritersWithCopiesMakeOneWholeCheckpoint) {
  constexpr uint32_t kRanks = 6;
  for (uint64_t step = 1; step <= 10; ++step) {
    std::vector<proto::Snapshot> shares;
    for (uint32_t rank = 0; rank < kRanks; ++rank) {
      shares.push_back(OneRank(step, 1, rank, kRanks));
      shares.back().MergeFrom(OneRank(step, 1, (rank + 3) % kRanks, kRanks));
    }
    std::vector<std::jthread> writers;
    for (const proto::Snapshot& share : shares)
      writers.emplace_back([&] { Write(share); });
    writers.clear();
    ASSERT_TRUE(Verify(step).ok()) << step;
  }
  EXPECT_THAT(Steps(), ElementsAre(10, 9));
}

}  // namespace
}  // namespace muster
