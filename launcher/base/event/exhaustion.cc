#include "launcher/base/event/exhaustion.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <exception>
#include <new>
#include <string_view>
#include <system_error>
#include <tuple>

namespace muster {
namespace {

constexpr std::string_view kNoDescriptors =
    "muster: out of file descriptors. Raise `ulimit -n`.\n";
constexpr std::string_view kNoProcesses =
    "muster: cannot start a thread. Raise `ulimit -u`, or the cgroup's "
    "pids.max.\n";
constexpr std::string_view kNoThread =
    "muster: cannot start a thread. Raise `ulimit -u` or `ulimit -v`.\n";
constexpr std::string_view kNoMemory =
    "muster: out of memory. Raise `ulimit -v`, or free some.\n";

// Whatever failed may have released a little since, so each of these tests asks
// for more than the minimum.
bool HasDescriptors() {
  std::array<int, 4> fds{};
  bool all = true;
  for (int& fd : fds) {
    fd = open("/", O_PATH | O_CLOEXEC);
    all = all && (fd >= 0 || (errno != EMFILE && errno != ENFILE));
  }
  for (const int fd : fds) close(fd);
  return all;
}

bool HasMemory() {
  constexpr size_t kBytes = size_t{256} << 20;
  void* const memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return memory != MAP_FAILED && munmap(memory, kBytes) == 0;
}

bool HasProcesses() {
  alignas(16) std::array<char, 4096> stack;
  // A child counts against the limit until it is reaped.
  std::array<pid_t, 4> children{};
  bool all = true;
  for (pid_t& child : children) {
    child = clone([](void*) { return 0; }, stack.end(), CLONE_VM | CLONE_VFORK,
                  nullptr);
    all = all && (child >= 0 || errno != EAGAIN);
  }
  for (const pid_t child : children) {
    if (child > 0) waitpid(child, nullptr, __WCLONE);
  }
  return all;
}

bool ThreadDidNotStart() {
  try {
    if (const auto error = std::current_exception())
      std::rethrow_exception(error);
  } catch (const std::system_error& error) {
    return error.code() == std::errc::resource_unavailable_try_again;
  } catch (...) {
    return false;
  }
  return false;
}

// The keeper sees the agent go, and ends the workers.
[[noreturn]] void Exit(std::string_view message) {
  std::ignore = write(STDERR_FILENO, message.data(), message.size());
  _exit(EX_UNAVAILABLE);
}

}  // namespace

void ExitIfExhausted() {
  if (!HasDescriptors()) Exit(kNoDescriptors);
  if (!HasMemory()) Exit(kNoMemory);
  if (!HasProcesses()) Exit(kNoProcesses);
}

void ExplainExhaustion() {
  std::set_new_handler([] { Exit(kNoMemory); });
  static const std::terminate_handler usual = std::set_terminate([] {
    ExitIfExhausted();
    if (ThreadDidNotStart()) Exit(kNoThread);
    usual();
  });
  struct sigaction action{};
  action.sa_flags = SA_RESETHAND;
  action.sa_handler = [](int signal) {
    ExitIfExhausted();
    raise(signal);
  };
  sigaction(SIGABRT, &action, nullptr);
}

}  // namespace muster
