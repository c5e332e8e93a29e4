// Prints the time of each operation on GPU buffers beside that of a plain NCCL
// loop, measured as NVIDIA's nccl-tests do. All ranks of a job run it.
//
//   bandwidth LARGEST_BYTES CALLS

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <exception>
#include <functional>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "muster/muster.hpp"
#include "tools/gpu_check/plain_nccl.h"
#include "worker/check/operations.h"

namespace muster::check {
namespace {

constexpr size_t kMiB = 1 << 20;
constexpr std::array<size_t, 5> kSizes = {1 << 10, 64 << 10, kMiB, 16 * kMiB,
                                          256 * kMiB};
constexpr int kTurns = 3;

// Issues that many calls back to back, with one final wait.
using Loop = std::function<void(const Exercise&, int calls)>;

void RepeatOnMuster(const Exercise& exercise, int calls) {
  std::vector<muster_work*> works(calls);
  for (muster_work*& work : works) {
    const muster_options options = {.size = sizeof options, .work = &work};
    Require(exercise.Call(&options));
  }
  if (works.back() == nullptr) return;  // This rank takes no part.
  Require(muster_work_wait(works.back(), -1));
  for (muster_work* work : works) {
    Require(muster_work_wait(work, -1));
    muster_work_free(work);
  }
}

// Microseconds for a call, averaged over the ranks that take part.
double Measure(const BufferOperation& operation, const Round& round,
               const Loop& loop, int calls) {
  Exercise exercise(operation, round);
  loop(exercise, 1);
  Barrier();
  const auto start = std::chrono::steady_clock::now();
  loop(exercise, calls);
  const std::chrono::duration<double, std::micro> time =
      std::chrono::steady_clock::now() - start;
  if (!exercise.GaveTheRightResult()) {
    throw std::runtime_error(absl::StrFormat(
        "%s of %d bytes gave a wrong result.", operation.name, round.bytes));
  }
  const Buffers buffers = exercise.buffers();
  const double weight = buffers.input.count + buffers.output.count > 0 ? 1 : 0;
  std::vector<double> sums = {weight * time.count() / calls, weight};
  AllReduce(sums);
  return sums[0] / sums[1];
}

// The median for each loop. The loops take turns, so that drift affects all
// alike.
std::vector<double> Compare(const BufferOperation& operation,
                            const Round& round, const std::vector<Loop>& loops,
                            int calls) {
  std::vector<std::array<double, kTurns>> times(loops.size());
  for (int turn = 0; turn < kTurns; ++turn) {
    for (size_t i = 0; i < loops.size(); ++i) {
      times[i][turn] = Measure(operation, round, loops[i], calls);
    }
  }
  std::vector<double> medians;
  for (auto& turns : times) {
    std::ranges::sort(turns);
    medians.push_back(turns[kTurns / 2]);
  }
  return medians;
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

void PrintTable(size_t largest, int calls) {
  Connect(MUSTER_GPU);
  PlainNccl blocking(PlainNccl::Mode::kBlocking);
  PlainNccl non_blocking(PlainNccl::Mode::kNonBlocking);
  if (Rank() == 0) {
    absl::PrintF("%-14s %9s %9s %9s %9s %7s %7s %9s  %s\n", "operation",
                 "bytes", "muster", "NCCL", "non-block", "algbw", "busbw",
                 "extra", "target");
    absl::PrintF("%34s %9s %9s %7s %7s\n", "(us)", "(us)", "(us)", "(GB/s)",
                 "(GB/s)");
  }
  int rows = 0;
  int met = 0;
  for (const BufferOperation& operation : BufferOperations()) {
    const auto on = [&](PlainNccl& plain) {
      return [&](const Exercise& exercise, int count) {
        plain.Repeat(operation.name, exercise.buffers(), count);
      };
    };
    for (const size_t size : kSizes) {
      if (size > largest) break;
      const Round round = {.bytes = size, .memory = MUSTER_GPU};
      const std::vector<double> times =
          Compare(operation, round,
                  {RepeatOnMuster, on(blocking), on(non_blocking)}, calls);
      if (Rank() != 0) continue;
      const size_t bytes = HasParts(operation.name)
                               ? round.share() * sizeof(float) * WorldSize()
                               : size;
      const double algbw = static_cast<double>(bytes) / times[0] / 1e3;
      const bool is_large = size >= kMiB;
      const double extra =
          is_large ? 100 * (times[0] / times[1] - 1) : times[0] - times[1];
      const bool meets = extra <= (is_large ? 2 : 5);
      ++rows;
      met += meets ? 1 : 0;
      absl::PrintF("%-14s %9d %9.1f %9.1f %9.1f %7.3f %7.3f %+6.1f %-2s  %s\n",
                   operation.name, bytes, times[0], times[1], times[2], algbw,
                   algbw * BusFactor(operation.name), extra,
                   is_large ? "%" : "us", meets ? "met" : "MISSED");
      std::fflush(stdout);
    }
  }
  if (Rank() != 0) return;
  absl::PrintF(
      "%d of %d rows are within 2%% of NCCL from 1 MiB up, or 5 us below.\n",
      met, rows);
}

int Main(int argc, char** argv) {
  size_t largest = 0;
  int calls = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[1], &largest) ||
      !absl::SimpleAtoi(argv[2], &calls) || largest < kSizes[0] || calls < 1) {
    absl::FPrintF(stderr,
                  "usage: bandwidth LARGEST_BYTES (at least %d) CALLS\n",
                  kSizes[0]);
    return 2;
  }
  try {
    Init();
    PrintTable(largest, calls);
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
