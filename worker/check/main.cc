// The program that `muster check` runs as each worker.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/host_list.h"
#include "muster/muster.hpp"
#include "worker/check/array.h"
#include "worker/check/trials.h"

namespace muster::check {
namespace {

std::string NameRanks(const std::vector<uint32_t>& ranks) {
  return absl::StrCat(ranks.size() == 1 ? "rank " : "ranks ",
                      FoldNumbers(ranks));
}

// Resolves --device. For "auto": GPUs if every rank has one, CPUs if no node
// has any. Otherwise it prints the problem and returns nullopt.
std::optional<muster_memory> ChooseMemory(std::string_view choice,
                                          bool node_has_gpus) {
  if (choice != "auto") return choice == "gpu" ? MUSTER_GPU : MUSTER_HOST;
  int device = 0;
  const bool has_gpu = muster_device(&device) == MUSTER_OK;
  const std::string why_not = has_gpu ? "" : muster_last_error();
  // A split needs no back end, so it works whichever of them is broken.
  const std::vector<int> alike = Group::Split(has_gpu ? 1 : 0, Rank()).ranks();
  const bool is_unanimous =
      Group::Split(node_has_gpus ? 1 : 0, Rank()).size() == WorldSize();
  std::vector<uint32_t> with;
  std::vector<uint32_t> without;
  for (int rank = 0; rank < WorldSize(); ++rank) {
    const bool is_alike = std::ranges::binary_search(alike, rank);
    (is_alike == has_gpu ? with : without).push_back(rank);
  }
  if (without.empty()) return MUSTER_GPU;
  if (with.empty() && !node_has_gpus && is_unanimous) return MUSTER_HOST;
  if (!has_gpu) absl::FPrintF(stderr, "muster: rank %d: %s\n", Rank(), why_not);
  if (LocalRank() == 0) {
    absl::FPrintF(stderr, "muster: %s. Fix that, or pass --device cpu.\n",
                  with.empty()
                      ? "The driver shows GPUs, but CUDA cannot use them"
                      : absl::StrCat("There is a GPU for ", NameRanks(with),
                                     ", but none for ", NameRanks(without)));
  }
  return std::nullopt;
}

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

std::string FormatSize(size_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (bytes < 1 << 10) return absl::StrCat(bytes, " B");
  if (bytes < 1 << 20) return absl::StrFormat("%.4g KiB", size / (1 << 10));
  return absl::StrFormat("%.3g MiB", size / (1 << 20));
}

std::string Line(const std::string& operation, const std::string& backend,
                 std::vector<std::string> cells, const char* result) {
  cells.resize(kSizes.size(), "-");
  std::string line = absl::StrFormat("%-17s  %-8s", operation, backend);
  for (const std::string& cell : cells)
    absl::StrAppendFormat(&line, "  %11s", cell);
  return absl::StrCat(line, "  ", result, "\n");
}

// One operation's trials, by size.
std::string Row(std::span<const Trial> trials) {
  std::vector<std::string> times;
  for (const Trial& trial : trials) {
    const std::chrono::duration<double, std::milli> time = trial.time;
    times.push_back(absl::StrFormat("%.3f ms", time.count()));
  }
  return Line(trials[0].operation, trials[0].backend, times,
              std::ranges::all_of(trials, &Trial::correct) ? "ok" : "WRONG");
}

void PrintTable(const std::vector<Trial>& trials, size_t wrong,
                muster_memory memory) {
  std::vector<std::string> sizes;
  for (const size_t bytes : kSizes) sizes.push_back(FormatSize(bytes));
  std::string table = Line("operation", "back end", sizes, "result");
  for (auto first = trials.begin(); first != trials.end();) {
    const auto end = std::find_if(first, trials.end(), [&](const Trial& trial) {
      return trial.operation != first->operation;
    });
    table += Row({first, end});
    first = end;
  }
  absl::StrAppendFormat(
      &table, "%s on %d %s, using %s.\n",
      wrong == 0
          ? absl::StrFormat("All %d checks passed", trials.size())
          : absl::StrFormat("%d of %d checks FAILED", wrong, trials.size()),
      WorldSize(), WorldSize() == 1 ? "rank" : "ranks",
      memory == MUSTER_GPU ? "GPUs" : "CPUs");
  std::fputs(table.c_str(), stdout);
  std::fflush(stdout);
}

// Returns whether every result was right on every rank.
bool Check(muster_memory memory) {
  std::vector<Trial> trials = RunTrials(memory);
  for (const Trial& trial : trials) {
    if (trial.correct) continue;
    absl::FPrintF(stderr, "muster: rank %d got a wrong result from %s of %s.\n",
                  Rank(), trial.operation, FormatSize(trial.bytes));
  }
  Combine(trials, memory);
  const size_t wrong = std::ranges::count(trials, false, &Trial::correct);
  if (LocalRank() == 0) PrintTable(trials, wrong, memory);
  return wrong == 0;
}

int Main(std::vector<std::string_view> arguments) {
  const bool node_has_gpus = std::erase(arguments, "--has-gpus") > 0;
  std::string_view device = arguments.empty() ? "auto" : "";
  if (arguments.size() == 2 && arguments[0] == "--device") {
    device = arguments[1];
  }
  if (device != "auto" && device != "cpu" && device != "gpu") {
    std::fputs("usage: check-worker [--device auto|cpu|gpu] [--has-gpus]\n",
               stderr);
    return 2;
  }
  try {
    Init();
    const std::optional<muster_memory> memory =
        ChooseMemory(device, node_has_gpus);
    const bool passed = memory && Check(*memory);
    Barrier();  // all have printed before the first exit stops the job
    Finalize();
    return passed ? 0 : 1;
  } catch (const std::exception& error) {
    // Print before leaving the job, since that makes the other ranks fail too.
    absl::FPrintF(stderr, "muster: %s%s\n",
                  Rank() < 0 ? "" : absl::StrCat("rank ", Rank(), ": "),
                  error.what());
    muster_abandon();
    return 1;
  }
}

}  // namespace
}  // namespace muster::check

int main(int argc, char** argv) {
  return muster::check::Main({argv + 1, argv + argc});
}
