// The program that `muster check` runs as each worker.
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/check_worker.h"
#include "common/host_list.h"
#include "muster/muster.hpp"
#include "worker/check/device_survey.h"
#include "worker/check/exchange.h"
#include "worker/check/link_survey.h"
#include "worker/check/own_node.h"
#include "worker/check/report_json.h"
#include "worker/check/report_text.h"
#include "worker/check/trials.h"

namespace muster::check {
namespace {

// They move hundreds of megabytes over a link.
constexpr double kLeastRateForCollectives = 10e6;

struct Flags {
  std::string device = "auto";
  std::string bind;
  bool node_has_gpus = false;
  // Makes what --json or --good-hosts prints.
  std::string (*document)(const Report&) = nullptr;
};

std::optional<Flags> ParseFlags(const std::vector<std::string>& arguments) {
  Flags flags;
  for (absl::string_view word : arguments) {
    if (absl::ConsumePrefix(&word, "--device=")) {
      if (word != "auto" && word != "cpu" && word != "gpu") return std::nullopt;
      flags.device = std::string(word);
    } else if (absl::ConsumePrefix(&word, "--bind=")) {
      flags.bind = std::string(word);
    } else if (word == "--has-gpus") {
      flags.node_has_gpus = true;
    } else if (word == "--json") {
      flags.document = ReportJson;
    } else if (word == "--good-hosts") {
      flags.document = HostFileText;
    } else {
      return std::nullopt;
    }
  }
  return flags;
}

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

// Empty unless they would hang, crawl or end the check with an error.
std::string WhySkipCollectives(const Report& report, const Flags& flags) {
  for (const size_t i : report.link_findings.suspects) {
    const LinkFigures& link = report.links[i].figures;
    if (!link.problem.empty()) return "a link is dead";
  }
  for (const size_t i : report.link_findings.suspects) {
    const LinkFigures& link = report.links[i].figures;
    if (LooksBroken(link)) return "a link loses packets";
    if (std::min(link.bytes_per_second_out, link.bytes_per_second_in) <
        kLeastRateForCollectives) {
      return "a link is too slow";
    }
  }
  // An error names the ranks too, but leaves no document.
  for (const DeviceFigures& device : report.devices) {
    if (flags.document && !device.problem.empty()) return "a GPU is unusable";
  }
  return "";
}

// The report is complete on rank 0 alone.
Report Check(muster_memory memory, const Flags& flags) {
  Report report = {.on_gpus = memory == MUSTER_GPU};
  if (LocalRank() == 0) SurveyLinks(flags.bind, report);
  Barrier();  // arithmetic would take the CPUs from the links
  SurveyDevices(report);
  report.why_no_trials =
      FromRankZero("skip", [&] { return WhySkipCollectives(report, flags); });
  if (!report.why_no_trials.empty()) return report;
  try {
    report.trials = RunTrials(memory);
  } catch (const std::exception&) {
    for (const std::string& finding : Findings(report)) Say(finding);
    throw;
  }
  return report;
}

void Write(const std::string& text, FILE* file) {
  std::fputs(text.c_str(), file);
  std::fflush(file);
}

// Returns whether the check passed. A bad link or device fails rank 0 alone, so
// that the job's verdict points at no other rank by chance.
// Returns the exit status.
int CheckAndPrint(const Flags& flags, FILE* out) {
  const std::optional<muster_memory> memory =
      ChooseMemory(flags.device, flags.node_has_gpus);
  // A document goes on to name the hosts that lack a GPU.
  if (!memory && !flags.document) return 1;
  const Report report = Check(memory.value_or(MUSTER_GPU), flags);
  const std::string text =
      FromRankZero("text", [&] { return ReportText(report); });
  const bool shares_console = flags.document || HasFrontEnd();
  if ((shares_console ? Rank() : LocalRank()) == 0) {
    Write(text, stdout);
  }
  if (flags.document && Rank() == 0) Write(flags.document(report), out);
  return report.Passed() ? 0 : kCheckFoundFault;
}

// Sends to stderr what goes to stdout from now on, such as NCCL's debugging
// output, and returns the real stdout.
FILE* SetStdoutAside() {
  FILE* out = fdopen(dup(STDOUT_FILENO), "w");
  if (out == nullptr) throw std::runtime_error("Cannot duplicate stdout.");
  dup2(STDERR_FILENO, STDOUT_FILENO);
  return out;
}

int Main(const std::vector<std::string>& arguments) {
  const std::optional<Flags> flags = ParseFlags(arguments);
  if (!flags) {
    std::fputs(
        "usage: check-worker [--device=auto|cpu|gpu] [--has-gpus] "
        "[--bind=ADDRESS] [--json|--good-hosts]\n",
        stderr);
    return 2;
  }
  try {
    FILE* out = flags->document ? SetStdoutAside() : stdout;
    Init();
    const int status = CheckAndPrint(*flags, out);
    Barrier();  // all have printed before the first exit stops the job
    Finalize();
    return status;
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
