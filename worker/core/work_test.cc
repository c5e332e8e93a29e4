#include "worker/core/work.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <thread>
#include <vector>

#include "worker/core/work_queue.h"

namespace muster::worker {
namespace {

constexpr Milliseconds kLong = std::chrono::minutes(1);

// Runs until its call fails.
std::shared_ptr<Work> Stuck(std::promise<void>& running,
                            Failure* job_failure = nullptr) {
  const auto run = [&running](const Call& call) {
    std::promise<absl::Status> cause;
    const Failure::Listener listener(
        call.failure, [&](const absl::Status& why) { cause.set_value(why); });
    running.set_value();
    return cause.get_future().get();
  };
  return std::make_shared<Work>(Task{.run = run, .job_failure = job_failure},
                                Deadline(kLong));
}

TEST(WorkQueueTest, KeepsTheOrderOfBothKindsOfCall) {
  WorkQueue queue;
  std::vector<int> order;
  std::shared_ptr<Work> work;
  for (int i = 0; i < 1000; ++i) {
    const auto run = [&order, i](const Call&) {
      order.push_back(i);
      return absl::OkStatus();
    };
    work = std::make_shared<Work>(Task{.run = run}, Deadline(kLong));
    i % 3 == 0 ? queue.Enqueue(work) : queue.RunOrEnqueue(work);
  }
  EXPECT_TRUE(work->Wait().ok());
  EXPECT_EQ(order.size(), 1000);
  EXPECT_TRUE(std::ranges::is_sorted(order));
}

TEST(WorkQueueTest, AQueuedWorkEndsAtItsOwnDeadlineAndNeverRuns) {
  WorkQueue queue;
  std::promise<void> running;
  const auto first = Stuck(running);
  std::promise<absl::Status> skipped;
  const auto second = std::make_shared<Work>(
      Task{.run = [](const Call&) { return absl::InternalError("it ran"); },
           .skip = [&](const absl::Status& why) { skipped.set_value(why); }},
      Deadline(Milliseconds(1)));
  queue.Enqueue(first);
  queue.Enqueue(second);
  EXPECT_TRUE(absl::IsDeadlineExceeded(second->Wait()));

  running.get_future().wait();
  EXPECT_EQ(first->Wait(Clock::now()), std::nullopt);
  first->Cancel(absl::CancelledError());
  EXPECT_TRUE(absl::IsCancelled(first->Wait()));
  EXPECT_TRUE(absl::IsDeadlineExceeded(skipped.get_future().get()));
}

TEST(WorkQueueTest, TheJobsFailureEndsAWorkThatOutlivesItsQueue) {
  const auto job = std::make_shared<Failure>();
  std::promise<void> running;
  const auto work = Stuck(running, job.get());
  WorkQueue().Enqueue(work);
  running.get_future().wait();
  job->Set(absl::AbortedError("rank 1 died"));
  EXPECT_EQ(work->Wait().message(), "rank 1 died");
}

// Leaves its queue at once, and ends when `gate` is set.
std::shared_ptr<Work> InFlight(const std::atomic<bool>& gate) {
  const auto run = [&gate](const Call& call) {
    call.finish_later([&gate] {
      return gate ? std::optional(absl::OkStatus()) : std::nullopt;
    });
    return absl::OkStatus();
  };
  return std::make_shared<Work>(Task{.run = run}, Deadline(kLong));
}

TEST(WorkQueueTest, AWorkThatEndsEarlyIsPlacedOnlyAfterThoseInFlight) {
  WorkQueue queue;
  std::atomic<bool> gate = false;
  const auto first = InFlight(gate);
  const auto failed = std::make_shared<Work>(
      Task{.run = [](const Call&) { return absl::InternalError(""); }},
      Deadline(kLong));
  queue.Enqueue(first);
  queue.Enqueue(failed);
  EXPECT_TRUE(absl::IsInternal(failed->Wait()));
  EXPECT_TRUE(first->placed());
  EXPECT_EQ(first->Wait(Clock::now()), std::nullopt);
  EXPECT_FALSE(failed->placed());

  const auto last = InFlight(gate);
  queue.Enqueue(last);
  gate = true;
  EXPECT_TRUE(last->Wait().ok());
  EXPECT_TRUE(first->Wait().ok());
  while (!failed->placed()) std::this_thread::yield();
}

}  // namespace
}  // namespace muster::worker
