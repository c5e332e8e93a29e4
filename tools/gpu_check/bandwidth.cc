// Prints the bandwidth of each operation on GPU buffers, measured as NVIDIA's
// nccl-tests do. All ranks of a job run it.
//
//   bandwidth LARGEST_BYTES

#include <chrono>
#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "muster/muster.hpp"
#include "worker/check/operations.h"

namespace muster::check {
namespace {

constexpr int kIterations = 20;
constexpr size_t kSmallest = 1 << 10;
constexpr size_t kStep = 64;

// Seconds for each of `count` calls, issued back to back with one final wait.
// Zero on a rank that takes no part.
double TimeCalls(const Exercise& exercise, int count) {
  std::vector<muster_work*> works(count);
  Require(muster_barrier(MUSTER_WORLD, nullptr));
  const auto start = std::chrono::steady_clock::now();
  for (muster_work*& work : works) {
    const muster_options options = {.size = sizeof options, .work = &work};
    Require(exercise.Call(&options));
  }
  if (works.back() == nullptr) return 0;
  Require(muster_work_wait(works.back(), -1));
  const std::chrono::duration<double> time =
      std::chrono::steady_clock::now() - start;
  for (muster_work* work : works) {
    Require(muster_work_wait(work, -1));
    muster_work_free(work);
  }
  return time.count() / count;
}

// Averaged over the ranks that take part.
double Measure(const BufferOperation& operation, const Round& round) {
  Exercise exercise(operation, round);
  TimeCalls(exercise, 1);
  const double seconds = TimeCalls(exercise, kIterations);
  if (!exercise.GaveTheRightResult()) {
    throw std::runtime_error(absl::StrFormat(
        "%s of %d bytes gave a wrong result.", operation.name, round.bytes));
  }
  std::vector<double> sums = {seconds, seconds > 0 ? 1.0 : 0.0};
  AllReduce(sums);
  return sums[0] / sums[1];
}

bool HasParts(std::string_view name) {
  return name != "all-reduce" && name != "reduce" && name != "broadcast" &&
         name != "send/receive";
}

// The share of the bytes that must cross a rank's link.
double BusFactor(std::string_view name) {
  const double others = (WorldSize() - 1.0) / WorldSize();
  if (name == "all-reduce") return 2 * others;
  return HasParts(name) ? others : 1;
}

void PrintTable(size_t largest) {
  Connect(MUSTER_GPU);
  if (Rank() == 0) {
    absl::PrintF("%-14s %10s %12s %12s %12s\n", "operation", "bytes",
                 "time (us)", "algbw (GB/s)", "busbw (GB/s)");
  }
  for (const BufferOperation& operation : BufferOperations()) {
    for (size_t size = kSmallest; size <= largest; size *= kStep) {
      const Round round = {.bytes = size, .memory = MUSTER_GPU};
      const double seconds = Measure(operation, round);
      if (Rank() != 0) continue;
      const size_t bytes = HasParts(operation.name)
                               ? round.share() * sizeof(float) * WorldSize()
                               : size;
      const double algbw = static_cast<double>(bytes) / seconds / 1e9;
      absl::PrintF("%-14s %10d %12.1f %12.3f %12.3f\n", operation.name, bytes,
                   seconds * 1e6, algbw, algbw * BusFactor(operation.name));
      std::fflush(stdout);
    }
  }
}

int Main(int argc, char** argv) {
  size_t largest = 0;
  if (argc != 2 || !absl::SimpleAtoi(argv[1], &largest) ||
      largest < kSmallest) {
    absl::FPrintF(stderr, "usage: bandwidth LARGEST_BYTES (at least %d)\n",
                  kSmallest);
    return 2;
  }
  try {
    Init();
    PrintTable(largest);
    Finalize();
    return 0;
  } catch (const std::exception& error) {
    absl::FPrintF(stderr, "rank %d: %s\n", Rank(), error.what());
    muster_abandon();
    return 1;
  }
}

}  // namespace
}  // namespace muster::check

int main(int argc, char** argv) { return muster::check::Main(argc, argv); }
