// The library's conformance suite: one GoogleTest program that all ranks of a
// job run together. The first test that fails on any rank ends it.
//
//   muster run --nproc-per-node 3 --no-python conformance cpu|gpu [--gtest_...]

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "gtest/gtest.h"
#include "muster/muster.h"
#include "tests/workers/conformance/array.h"
#include "tests/workers/conformance/suite.h"

namespace muster::conformance {
namespace {

// Prints failures on each rank, and a summary on rank 0.
class Reporter : public testing::EmptyTestEventListener {
 private:
  void OnTestStart(const testing::TestInfo& test) override { test_ = &test; }

  // The ranks may be out of step now, and what follows would only mislead.
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (!result.failed()) return;
    std::fprintf(stderr, "%s.%s FAILED on rank %d, at %s:%d\n%s\n",
                 test_->test_suite_name(), test_->name(), muster_rank(),
                 result.file_name() == nullptr ? "?" : result.file_name(),
                 result.line_number(), result.message());
    std::_Exit(1);
  }

  // A test has passed once every rank has reached its end.
  void OnTestEnd(const testing::TestInfo& /*test*/) override {
    EXPECT_OK(muster_barrier(MUSTER_WORLD, nullptr));
  }

  const testing::TestInfo* test_ = nullptr;
};

bool Succeeded(muster_code code) {
  if (code != MUSTER_OK) std::fprintf(stderr, "%s\n", muster_last_error());
  return code == MUSTER_OK;
}

// An empty collective connects the back end, and makes the rank's GPU current.
muster_code Connect() {
  const muster_buffer nothing = {nullptr, 0, MUSTER_UINT8, Memory()};
  return muster_broadcast(MUSTER_WORLD, &nothing, /*src=*/0, nullptr);
}

// The last rank is killed while the others' kernels wait for it.
int DieInACall() {
  const Array array(MUSTER_INT32, {1});
  const muster_options options = CallOptions();
  const auto sum = [&] {
    return Succeeded(muster_all_reduce(MUSTER_WORLD, array.get(), array.get(),
                                       MUSTER_SUM, &options));
  };
  if (sum() && muster_rank() == muster_world_size() - 1) raise(SIGKILL);
  sum();
  return 1;
}

int Main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const bool dies = argv[argc - 1] == std::string_view("--die-in-a-call");
  if (dies) --argc;
  const std::string_view device = argc == 2 ? argv[1] : "";
  if (device != "cpu" && device != "gpu") {
    std::fputs("usage: conformance cpu|gpu [--gtest_filter=PATTERN]\n", stderr);
    return 2;
  }
  Memory() = device == "gpu" ? MUSTER_GPU : MUSTER_HOST;
  if (!Succeeded(muster_init(nullptr)) || !Succeeded(Connect())) return 1;
  if (dies) return DieInACall();

  testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  delete tests.listeners().Release(tests.listeners().default_result_printer());
  tests.listeners().Append(new Reporter);
  SetMainStream(NewStream());
  const bool passed = RUN_ALL_TESTS() == 0 && tests.test_to_run_count() > 0;
  SetMainStream(nullptr);
  if (muster_rank() == 0) {
    std::printf("%d passed, %d skipped\n", tests.successful_test_count(),
                tests.skipped_test_count());
  }
  return Succeeded(muster_finalize(nullptr)) && passed ? 0 : 1;
}

}  // namespace
}  // namespace muster::conformance

int main(int argc, char** argv) {
  return muster::conformance::Main(argc, argv);
}
