// A loop of steps whose state shows whether it is that of one whole step. It
// exits with 42 if not. Each argument is NAME=NUMBER:
//
//   total, every, keep, checkpoint_ms   as in muster/steps.h
//   kb            the size of each of its two large buffers
//   step_ms       how long a step takes, until the file `done` exists
//   lag_ms        how long it goes on after its collective
//   fast           so many steps at first take no time
//   slow_rank_kb  in place of kb, for the last rank
//   barrier=1     each step has a collective, until then too
//   gpu=1         the shared buffer is on the GPU
//   uneven=1      rank 1 has a step more
//   unequal=1     the shared buffer differs by rank
//   die, tear, hang   in generation 1, the last rank is killed in that step, or
//                     crashes in the middle of the copy after it, or stays in
//                     it
//
// It appends "GENERATION RANK STEP" to the file `steps` for each step.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "muster/muster.hpp"
#include "worker/check/array.h"

namespace {

int64_t Variable(const char* name, int64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoll(text) : otherwise;
}

void Append(const char* file, const std::string& line) {
  std::ofstream(file, std::ios::app) << line + "\n";
}

// As tests/e2e/jobs.py reads it.
void NoteStart() {
  std::array<char, 256> host = {};
  gethostname(host.data(), host.size() - 1);
  Append("journal", absl::StrCat("start ", Variable("MUSTER_GENERATION", 1),
                                 " ", host.data(), " ", Variable("RANK", 0),
                                 " ", Variable("WORLD_SIZE", 1), " ",
                                 Variable("TORCHELASTIC_RESTART_COUNT", 0), " ",
                                 getpid()));
}

int Train(std::map<std::string, int64_t> options) {
  const int64_t rank = Variable("RANK", 0);
  const int64_t world_size = Variable("WORLD_SIZE", 1);
  const int64_t generation = Variable("MUSTER_GENERATION", 1);
  std::optional<muster::Session> session;
  if (options["barrier"] != 0 || options["gpu"] != 0) session.emplace();

  const bool is_slow =
      rank == world_size - 1 && options.contains("slow_rank_kb");
  const size_t size = options[is_slow ? "slow_rank_kb" : "kb"] << 10;
  muster::check::Array weights(options["gpu"] != 0 ? MUSTER_GPU : MUSTER_HOST,
                               size);
  const std::span own(
      static_cast<uint8_t*>(mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
      size);
  // The steps done, and the rank and the size of the job that did the last.
  std::array<int64_t, 3> place = {0, rank, world_size};
  const auto fill = [&] {
    weights.Write(std::vector(
        size, static_cast<std::byte>(place[0] + options["unequal"] * rank)));
    weights.Wait();
    std::ranges::fill(own, static_cast<uint8_t>(place[0] + 100 * place[1]));
  };
  fill();

  muster::Steps steps(options["total"] + (rank == 1 ? options["uneven"] : 0),
                      {{"weights", weights.As(MUSTER_UINT8), true},
                       {"own", own},
                       {"place", place}},
                      {.folder = "checkpoints",
                       .every = options["every"],
                       .checkpoint_interval =
                           std::chrono::milliseconds(options["checkpoint_ms"]),
                       .keep = options["keep"]});
  const auto all_are = [](const auto& bytes, int64_t value) {
    return std::ranges::all_of(bytes, [value](auto byte) {
      return static_cast<uint8_t>(byte) == static_cast<uint8_t>(value);
    });
  };
  if (!all_are(weights.Read(), place[0] + options["unequal"] * rank) ||
      !all_are(own, place[0] + 100 * place[1]) || place[1] != rank % place[2]) {
    return 42;
  }
  for (const int64_t step : steps) {
    if (step != place[0]) return 42;
    Append("steps", absl::StrCat(generation, " ", rank, " ", step));
    if (step >= options["fast"] && access("done", F_OK) != 0)
      usleep(options["step_ms"] * 1000);
    const auto is_at = [&](const char* fault) {
      return generation == 1 && rank == world_size - 1 &&
             options.contains(fault) && options[fault] == step;
    };
    if (is_at("die")) raise(SIGKILL);
    while (is_at("hang")) pause();
    if (options["barrier"] != 0) {
      std::array<int32_t, 1> goes_on = {access("done", F_OK) != 0};
      muster::AllReduce(goes_on, MUSTER_MIN);
      options["barrier"] = goes_on[0];
    }
    if (options["lag_ms"] > 0) usleep(options["lag_ms"] * 1000);
    place = {step + 1, rank, world_size};
    fill();
    if (is_at("tear")) munmap(own.data() + size / 2, size / 2);
  }
  std::cout << "rank " << rank << " finished " << place[0] << " steps\n";
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  std::map<std::string, int64_t> options = {{"total", 20}, {"kb", 64}};
  for (const std::string word : std::span(argv + 1, argc - 1)) {
    const size_t equals = word.find('=');
    options[word.substr(0, equals)] = std::stoll(word.substr(equals + 1));
  }
  NoteStart();
  try {
    return Train(options);
  } catch (const std::exception& error) {
    std::cerr << absl::StrCat("error: ", error.what(), "\n");
    return 1;
  }
}
