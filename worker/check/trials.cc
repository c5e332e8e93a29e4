#include "worker/check/trials.h"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <span>

#include "absl/strings/str_format.h"
#include "muster/muster.hpp"
#include "worker/check/array.h"
#include "worker/check/operations.h"
#include "worker/check/report_text.h"

namespace muster::check {
namespace {

using Time = std::chrono::nanoseconds;

constexpr int kRounds = 4;

struct Outcome {
  Time time;
  bool correct;
};

Time Timed(const std::function<muster_code()>& call) {
  Require(muster_barrier(MUSTER_WORLD, nullptr));
  const auto start = std::chrono::steady_clock::now();
  Require(call());
  return std::chrono::steady_clock::now() - start;
}

Outcome Try(const BufferOperation& operation, const Round& round) {
  Exercise exercise(operation, round);
  const Time time = Timed([&] { return exercise.Call(nullptr); });
  return {time, exercise.GaveTheRightResult()};
}

Outcome Try(const ObjectOperation& operation, const Round& round) {
  const std::vector<Words> objects = operation.inputs(round);
  const std::vector<Words> wanted = operation.outputs(round);
  std::vector<muster_bytes> inputs;
  for (const Words& object : objects) {
    inputs.push_back({object.data(), std::span(object).size_bytes()});
  }
  std::vector<muster_bytes> outputs(wanted.size());
  const Time time =
      Timed([&] { return operation.call(inputs, outputs, round); });
  bool correct = true;
  for (size_t i = 0; i < outputs.size(); ++i) {
    correct = Same(Object(outputs[i]).bytes(), wanted[i]) && correct;
  }
  return {time, correct};
}

Trial Repeat(Trial trial, const std::function<Outcome(int number)>& run) {
  std::vector<Time> times;
  for (int number = 0; number < kRounds; ++number) {
    const Outcome outcome = run(number);
    trial.correct = trial.correct && outcome.correct;
    if (number > 0) times.push_back(outcome.time);
  }
  std::ranges::sort(times);
  trial.time = times[times.size() / 2];
  return trial;
}

// The first rank in the first round, and the last in the last.
int Root(int number) { return number * (WorldSize() - 1) / (kRounds - 1); }

// Gives each trial the slowest rank's time, and marks it wrong if any rank got
// a wrong result.
void Combine(std::vector<Trial>& trials, muster_memory memory) {
  struct Row {
    int64_t time;
    int64_t wrong;
  };
  std::vector<Row> rows;
  for (const Trial& trial : trials) {
    rows.push_back({trial.time.count(), trial.correct ? 0 : 1});
  }
  const auto bytes = std::as_writable_bytes(std::span(rows));
  Array array(memory, bytes.size());
  array.Write(bytes);
  AllReduce(array.As(MUSTER_INT64), MUSTER_MAX, {.stream = array.stream()});
  std::ranges::copy(array.Read(), bytes.begin());
  for (size_t i = 0; i < trials.size(); ++i) {
    trials[i].time = std::chrono::nanoseconds(rows[i].time);
    // Keep this rank's own finding, in case the all-reduce itself is broken.
    if (rows[i].wrong != 0) trials[i].correct = false;
  }
}

}  // namespace

std::vector<Trial> RunTrials(muster_memory memory) {
  Connect(memory);
  std::vector<Trial> trials;
  trials.push_back(Repeat({"barrier", "master"}, [](int /*number*/) {
    return Outcome{Timed([] { return muster_barrier(MUSTER_WORLD, nullptr); }),
                   true};
  }));
  const char* backend = memory == MUSTER_GPU ? "nccl" : "gloo";
  const auto add = [&](const auto& operation) {
    for (const size_t bytes : kSizes) {
      trials.push_back(
          Repeat({operation.name, backend, bytes}, [&](int number) {
            return Try(operation, {number, Root(number), bytes, memory});
          }));
    }
  };
  std::ranges::for_each(BufferOperations(), add);
  std::ranges::for_each(ObjectOperations(), add);
  for (const Trial& trial : trials) {
    if (trial.correct) continue;
    absl::FPrintF(stderr, "muster: rank %d got a wrong result from %s of %s.\n",
                  Rank(), trial.operation, FormatSize(trial.bytes));
  }
  Combine(trials, memory);
  return trials;
}

}  // namespace muster::check
