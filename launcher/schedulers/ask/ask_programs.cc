#include "launcher/schedulers/ask/ask_programs.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/process/spawn.h"

namespace muster {
namespace {

std::string Collect(pid_t pid, int output, absl::Time deadline) {
  std::string text;
  std::array<char, 4096> chunk{};
  for (ssize_t size = 1; size > 0;) {
    pollfd ready{.fd = output, .events = POLLIN};
    const int64_t left = absl::ToInt64Milliseconds(deadline - MonotonicNow());
    if (poll(&ready, 1, static_cast<int>(std::max<int64_t>(left, 0))) <= 0) {
      kill(pid, SIGKILL);
      break;
    }
    size = read(output, chunk.data(), chunk.size());
    text.append(chunk.data(), std::max<ssize_t>(size, 0));
  }
  int status = 0;
  waitpid(pid, &status, 0);
  return status == 0 ? text : "";
}

}  // namespace

std::vector<std::string> AskPrograms(
    const std::vector<std::vector<std::string>>& commands,
    const Environment& environment, absl::Duration limit) {
  const UniqueFd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  SpawnOptions options{.environment = environment};
  getrlimit(RLIMIT_NOFILE, &options.open_files);
  std::vector<std::pair<pid_t, UniqueFd>> running;
  for (const std::vector<std::string>& command : commands) {
    std::array<int, 2> ends = {-1, -1};
    const bool made = pipe2(ends.data(), O_CLOEXEC) == 0;
    const UniqueFd theirs(ends[1]);
    options.arguments = command;
    options.standard_fds = {null.get(), theirs.get(), null.get()};
    const Spawned spawned = made ? Spawn(options) : Spawned();
    running.emplace_back(spawned.error == 0 ? spawned.pid : 0, ends[0]);
  }
  const absl::Time deadline = MonotonicNow() + limit;
  std::vector<std::string> answers;
  answers.reserve(running.size());
  for (const auto& [pid, output] : running) {
    answers.push_back(pid == 0 ? "" : Collect(pid, output.get(), deadline));
  }
  return answers;
}

}  // namespace muster
