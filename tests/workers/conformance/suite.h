// What all tests of the conformance suite share. Every rank runs every test, so
// a test must make the same calls on all of them, whatever it finds.
#ifndef TESTS_WORKERS_CONFORMANCE_SUITE_H_
#define TESTS_WORKERS_CONFORMANCE_SUITE_H_

#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "muster/muster.h"

namespace muster::conformance {

// Where this run's buffers lie, and so which back end it tests.
muster_memory& Memory();

// Whether a call gave `wanted`, with `text` somewhere in its message.
testing::AssertionResult Gave(muster_code code, muster_code wanted,
                              const std::string& text = "");

#define EXPECT_OK(call) EXPECT_TRUE(Gave(call, MUSTER_OK))
#define EXPECT_REFUSED(call, text) \
  EXPECT_TRUE(Gave(call, MUSTER_INVALID_ARGUMENT, text))

#define NEEDS_RANKS(count) \
  if (muster_world_size() < (count)) GTEST_SKIP() << "needs " #count " ranks"
#define NEEDS_GPU() \
  if (Memory() != MUSTER_GPU) GTEST_SKIP() << "is about GPUs"

// The defaults, but with the stream on which arrays are filled.
muster_options CallOptions();

// The handles of asynchronous calls.
class Works {
 public:
  // The options for one more call. Valid until the next.
  const muster_options* Next() { return Next(CallOptions().stream); }
  const muster_options* Next(void* stream);
  muster_work* last() const { return works_.back(); }

  // Expects each call to succeed, the latest first, and frees the handles.
  void Finish();

 private:
  muster_options options_ = {};
  std::vector<muster_work*> works_;
};

// A group, with the members that the test expects it to have.
struct Team {
  muster_group group = MUSTER_WORLD;
  std::vector<int> ranks;

  int size() const { return static_cast<int>(ranks.size()); }
  // This rank's, or -1.
  int position() const;
};

Team World();

// Only members need to call it.
Team NewTeam(const std::vector<int>& ranks);

}  // namespace muster::conformance

#endif  // TESTS_WORKERS_CONFORMANCE_SUITE_H_
