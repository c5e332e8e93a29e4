#include "tests/double/settings.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

namespace muster::doubles {
namespace {

[[noreturn]] void Malformed(const char* name, const char* wanted) {
  absl::FPrintF(stderr, "double: %s must be %s\n", name, wanted);
  std::abort();
}

template <typename T>
void ReadNumber(const char* name, T& number) {
  const auto text = Variable(name);
  if (text && !absl::SimpleAtoi(*text, &number)) Malformed(name, "a number");
}

bool Chooses(const char* name, const std::string& unusual,
             const std::string& usual) {
  const std::string text = Variable(name).value_or(usual);
  if (text != usual && text != unusual) {
    Malformed(name, (usual + " or " + unusual).c_str());
  }
  return text == unusual;
}

Settings ReadSettings() {
  Settings settings;
  ReadNumber("DOUBLE_GPUS", settings.gpus);
  if (settings.gpus < 0 || settings.gpus > kMaxGpus) {
    Malformed("DOUBLE_GPUS", "from 0 to 240");
  }
  const std::string withheld = Variable("DOUBLE_WITHHELD_GPUS").value_or("");
  for (const auto entry : absl::StrSplit(withheld, ',', absl::SkipEmpty())) {
    int gpu = 0;
    if (!absl::SimpleAtoi(entry, &gpu)) {
      Malformed("DOUBLE_WITHHELD_GPUS", "numbers with commas between");
    }
    settings.withheld_gpus.insert(gpu);
  }
  ReadNumber("DOUBLE_FAST_GPU", settings.fast_gpu);
  ReadNumber("DOUBLE_SLOW_GPU", settings.slow_gpu);
  ReadNumber("DOUBLE_WRONG_GPU", settings.wrong_gpu);
  ReadNumber("DOUBLE_JIT_ERROR", settings.jit_error);
  ReadNumber("DOUBLE_NVLINK_CLIQUE", settings.nvlink_clique);
  ReadNumber("DOUBLE_CUDA_ERROR", settings.cuda_error);
  ReadNumber("DOUBLE_DRIVER_VERSION", settings.driver_version);
  ReadNumber("DOUBLE_SEND_BUFFER", settings.send_buffer);
  settings.connects_lazily = Chooses("DOUBLE_CONNECT", "lazily", "early");
  ReadNumber("DOUBLE_NCCL_VERSION", settings.nccl_version);
  ReadNumber("DOUBLE_SEED", settings.seed);
  settings.hang_on_peer_death = Chooses("DOUBLE_PEER_DEATH", "hang", "error");
  settings.hang_in_abort = Chooses("DOUBLE_ABORT", "hang", "return");
  settings.missing_symbol = Variable("DOUBLE_MISSING").value_or("");
  settings.report_dir = Variable("DOUBLE_REPORT_DIR").value_or("");
  if (const auto fail = Variable("DOUBLE_FAIL")) {
    const size_t colon = fail->find(':');
    if (colon == std::string::npos ||
        !absl::SimpleAtoi(fail->substr(colon + 1), &settings.failing_call) ||
        settings.failing_call < 1) {
      Malformed("DOUBLE_FAIL", "FUNCTION:N, with N from 1");
    }
    settings.failing_function = fail->substr(0, colon);
  }
  return settings;
}

}  // namespace

const Settings& GetSettings() {
  static const auto* const settings = new Settings(ReadSettings());
  return *settings;
}

bool ShouldFail(const std::string& function) {
  static std::atomic<int> calls = 0;
  return function == GetSettings().failing_function &&
         ++calls == GetSettings().failing_call;
}

std::optional<std::string> Variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) return std::nullopt;
  return value;
}

std::string GpuUuid(int gpu) {
  return absl::StrFormat("GPU-%08x-0000-0000-0000-000000000000",
                         0xa0000000U + gpu);
}

}  // namespace muster::doubles
