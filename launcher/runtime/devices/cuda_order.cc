#include "launcher/runtime/devices/cuda_order.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/cuda_uuids.h"
#include "common/unique_fd.h"
#include "launcher/base/files.h"

namespace muster {
namespace {

std::vector<std::string> AskInChild() {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  const UniqueFd input(ends[0]);
  UniqueFd output(ends[1]);
  const pid_t child = fork();
  if (child < 0) return {};
  if (child == 0) {
    unsetenv("CUDA_VISIBLE_DEVICES");
    const auto uuids = CudaUuids();
    if (uuids.ok()) WriteFully(output.get(), absl::StrJoin(*uuids, ","));
    _exit(0);
  }
  output.Reset();
  std::string text;
  std::array<char, 4096> chunk = {};
  for (ssize_t size = 0;
       (size = read(input.get(), chunk.data(), chunk.size())) > 0;) {
    text.append(chunk.data(), size);
  }
  waitpid(child, nullptr, 0);
  return absl::StrSplit(text, ',', absl::SkipEmpty());
}

}  // namespace

const std::vector<std::string>& CudaOrder() {
  static const auto* const order = new auto(AskInChild());
  return *order;
}

}  // namespace muster
