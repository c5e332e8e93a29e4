#include "launcher/base/child_output.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "common/unique_fd.h"
#include "launcher/base/files.h"

namespace muster {

std::string OutputOfChild(absl::FunctionRef<std::string()> work) {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return "";
  const UniqueFd input(ends[0]);
  UniqueFd output(ends[1]);
  const pid_t child = fork();
  if (child < 0) return "";
  if (child == 0) {
    WriteFully(output.get(), work());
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
  return text;
}

}  // namespace muster
