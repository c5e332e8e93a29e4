// Calls that must fail cleanly. After each, the group must still work.

#include <string>
#include <vector>

#include "tests/workers/conformance/array.h"
#include "tests/workers/conformance/trials.h"

namespace muster::conformance {
namespace {

constexpr muster_dtype kDtype = MUSTER_INT32;

class Refusal : public testing::Test {
 protected:
  ~Refusal() override {
    EXPECT_TRUE(output_.Holds({9, 9})) << "a refused call wrote";
    TryAllReduce({});
    TryScatterObject({});
  }

  muster_code Scatter(const muster_buffer* inputs, size_t count,
                      const muster_buffer* output, int src) const {
    return muster_scatter(MUSTER_WORLD, inputs, count, output, src, &options_);
  }
  muster_code AllReduce(const muster_buffer& input, const muster_buffer& output,
                        muster_op op = MUSTER_SUM) const {
    return muster_all_reduce(MUSTER_WORLD, &input, &output, op, &options_);
  }

  // Expects to hear that the culprit disagrees with the others.
  void ExpectNamed(muster_code code) const {
    EXPECT_TRUE(Gave(code, MUSTER_INVALID_STATE, named_));
  }

  // Expects every object collective to fail on every rank, with the culprit as
  // source, and to leave no result.
  void ExpectObjectsRefused(const muster_bytes& object,
                            const std::string& text) {
    const std::vector<muster_bytes> objects(ranks_, object);
    std::vector<muster_bytes> results(ranks_);
    EXPECT_REFUSED(
        muster_scatter_object(MUSTER_WORLD, objects.data(), ranks_,
                              results.data(), culprit_, Memory(), &options_),
        text);
    EXPECT_REFUSED(
        muster_broadcast_object(MUSTER_WORLD, &object, results.data(), culprit_,
                                Memory(), &options_),
        text);
    EXPECT_REFUSED(muster_gather_object(MUSTER_WORLD, &object, results.data(),
                                        ranks_, 0, Memory(), &options_),
                   text);
    EXPECT_REFUSED(
        muster_all_gather_object(MUSTER_WORLD, &object, results.data(), ranks_,
                                 Memory(), &options_),
        text);
    for (const muster_bytes& result : results) EXPECT_EQ(result.data, nullptr);
  }

  const size_t ranks_ = muster_world_size();
  const int culprit_ = muster_world_size() - 1;
  const bool guilty_ = muster_rank() == culprit_;
  // As "Rank 2" and "rank 2" end.
  const std::string named_ = "ank " + std::to_string(culprit_);

  const Array all_ = Array(kDtype, Values(2 * ranks_, 1));
  const Array output_ = Array(kDtype, {9, 9});
  const muster_buffer two_ = all_.Slice(0, 2);
  muster_options options_ = CallOptions();
};

TEST_F(Refusal, BadBuffersAndArguments) {
  const muster_buffer output = *output_.get();
  EXPECT_REFUSED(AllReduce({nullptr, 2, kDtype, Memory()}, output), "NULL");
  EXPECT_REFUSED(AllReduce(all_.Slice(0, 1), output), "elements");
  EXPECT_REFUSED(AllReduce({two_.data, 2, MUSTER_FLOAT32, Memory()}, output),
                 "type");
  EXPECT_REFUSED(
      AllReduce({static_cast<char*>(two_.data) + 1, 1, kDtype, Memory()},
                output_.Slice(0, 1)),
      "align");
  EXPECT_REFUSED(AllReduce(two_, output, muster_op{}), "muster_op");
  const muster_buffer flags = {output.data, 2, MUSTER_BOOL, Memory()};
  EXPECT_REFUSED(AllReduce(flags, flags, MUSTER_AVERAGE), "no average");
  const muster_buffer shifted = {static_cast<char*>(output.data) + 1, 2,
                                 MUSTER_BOOL, Memory()};
  EXPECT_REFUSED(AllReduce(flags, shifted), "overlap");
  for (const int src : {-1, muster_world_size()}) {
    EXPECT_REFUSED(muster_broadcast(MUSTER_WORLD, &output, src, &options_),
                   std::to_string(src));
  }
}

TEST_F(Refusal, AHostPointerIsNotOnTheGpu) {
  NEEDS_GPU();
  int32_t values[2] = {};
  const muster_buffer pretender = {values, 2, kDtype, MUSTER_GPU};
  EXPECT_REFUSED(AllReduce(pretender, pretender), "GPU memory");
  EXPECT_REFUSED(
      Scatter(all_.get(), 1, guilty_ ? &pretender : output_.get(), 0),
      "GPU memory");
}

TEST_F(Refusal, TheSourcesBadListFailsEveryRank) {
  const std::vector<muster_buffer> inputs(ranks_ + 1, two_);
  EXPECT_REFUSED(Scatter(inputs.data(), inputs.size(), output_.get(), culprit_),
                 named_);
  EXPECT_REFUSED(Scatter(nullptr, 0, output_.get(), culprit_), named_);

  const std::vector<muster_bytes> objects(ranks_ + 1);
  muster_bytes result = {};
  EXPECT_REFUSED(
      muster_scatter_object(MUSTER_WORLD, objects.data(), objects.size(),
                            &result, culprit_, Memory(), &options_),
      named_);
}

TEST_F(Refusal, OneCountThatDoesNotFitFailsEveryRank) {
  NEEDS_RANKS(2);
  const muster_buffer part = output_.Slice(0, guilty_ ? 1 : 2);
  ExpectNamed(Scatter(all_.get(), 1, &part, 0));
  ExpectNamed(muster_gather(MUSTER_WORLD, &part, all_.get(), 1, 0, &options_));
}

TEST_F(Refusal, OneRanksOwnReasonReachesEveryRank) {
  if (guilty_) options_.refusal = "cannot be pickled";
  EXPECT_REFUSED(Scatter(all_.get(), 1, output_.get(), culprit_),
                 "cannot be pickled");
  EXPECT_REFUSED(
      muster_gather(MUSTER_WORLD, output_.get(), all_.get(), 1, 0, &options_),
      "cannot be pickled");
  ExpectObjectsRefused({"abc", 3}, "cannot be pickled");
}

TEST_F(Refusal, OneSendersBadObjectFailsEveryRank) {
  ExpectObjectsRefused({guilty_ ? nullptr : "abc", 3}, named_);
}

TEST_F(Refusal, AnObjectAboveTheLimitFailsEveryRank) {
  const std::string zeros(1000 + (guilty_ ? 1 : 0), '\0');
  options_.max_object_bytes = 1000;
  options_.codec = MUSTER_ZSTD;  // The limit is on the size before.
  ExpectObjectsRefused({zeros.data(), zeros.size()}, "1001");
}

TEST(Check, PassesWhereRanksAgree) {
  TryEverything({.root = muster_world_size() / 2, .check = true});
}

class Disagreement : public Refusal {
 protected:
  void SetUp() override {
    NEEDS_RANKS(2);
    options_.check = 1;
  }
};

TEST_F(Disagreement, OnTheCount) {
  const muster_buffer buffer = output_.Slice(0, guilty_ ? 1 : 2);
  const muster_buffer all = all_.Slice(0, buffer.count * ranks_);
  ExpectNamed(AllReduce(buffer, buffer));
  ExpectNamed(muster_broadcast(MUSTER_WORLD, &buffer, 0, &options_));
  ExpectNamed(muster_all_gather(MUSTER_WORLD, &buffer, &all, 1, &options_));
  ExpectNamed(muster_reduce_scatter(MUSTER_WORLD, &all, 1, &buffer, MUSTER_SUM,
                                    &options_));
}

TEST_F(Disagreement, OnOnePartOfAnAllToAll) {
  std::vector<muster_buffer> inputs(ranks_, *output_.get());
  if (guilty_) inputs[0].count = 1;
  ExpectNamed(muster_all_to_all(MUSTER_WORLD, inputs.data(), ranks_, all_.get(),
                                1, &options_));
}

TEST_F(Disagreement, OnTheType) {
  muster_buffer buffer = *output_.get();
  if (guilty_) buffer.dtype = MUSTER_FLOAT32;
  ExpectNamed(AllReduce(buffer, buffer));
}

TEST_F(Disagreement, OnTheReduction) {
  ExpectNamed(
      AllReduce(two_, *output_.get(), guilty_ ? MUSTER_MAX : MUSTER_SUM));
}

TEST_F(Disagreement, OnTheSource) {
  ExpectNamed(muster_broadcast(MUSTER_WORLD, output_.get(), guilty_ ? 1 : 0,
                               &options_));
}

TEST_F(Disagreement, OnTheCall) {
  ExpectNamed(guilty_
                  ? muster_broadcast(MUSTER_WORLD, output_.get(), 0, &options_)
                  : AllReduce(two_, *output_.get()));
}

TEST_F(Disagreement, OneRanksBadArgumentFailsEveryRank) {
  muster_buffer input = two_;
  if (guilty_) input.data = nullptr;
  EXPECT_REFUSED(AllReduce(input, *output_.get()), named_);
}

TEST_F(Disagreement, ReachesTheHandleOfAnAsynchronousCall) {
  muster_work* work = nullptr;
  options_.work = &work;
  EXPECT_OK(AllReduce(two_, *output_.get(), guilty_ ? MUSTER_MAX : MUSTER_SUM));
  ExpectNamed(muster_work_wait(work, -1));
  ExpectNamed(muster_work_wait(work, 0));
  muster_work_free(work);
}

}  // namespace
}  // namespace muster::conformance
