#include "worker/nccl/watchdog.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <thread>

namespace muster::worker {
namespace {

TEST(WatchdogTest, EndsAStuckCall) {
  const auto stick = [] {
    Watchdog watchdog(3, Milliseconds(1));
    const Watchdog::Scope scope(watchdog, Deadline(Milliseconds(1)));
    pause();
  };
  EXPECT_EXIT(stick(), testing::ExitedWithCode(124), "rank 3 is stuck");
}

TEST(WatchdogTest, ACallThatBeginsLateStillGetsItsGrace) {
  const auto begin_late = [] {
    Watchdog watchdog(3, std::chrono::minutes(1));
    const Watchdog::Scope scope(watchdog, Deadline(-std::chrono::minutes(2)));
    std::this_thread::sleep_for(Milliseconds(100));  // the call's own work
    _exit(0);
  };
  EXPECT_EXIT(begin_late(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace muster::worker
