#include "worker/core/spawn.h"

#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "worker/core/signals.h"

#ifndef SYS_close_range
#define SYS_close_range 436
#endif

// glibc's other name for clone. TSan takes `clone` for a fork, and turns
// `vfork` into one.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __clone(int (*run)(void*), void* stack, int flags,
                       void* argument, ...);

// Until it executes the program, the child borrows our memory and this thread's
// state. So it makes only raw system calls, and hides from the sanitizers.
#define IN_CHILD __attribute__((no_sanitize("address", "thread", "undefined")))

namespace muster::worker {
namespace {

constexpr size_t kChildStackBytes = size_t{128} << 10;

struct Child {
  char* const* paths;  // to try in turn; each of these three ends in null
  char* const* arguments;
  char* const* variables;
  int fd;
  int child_fd;
  int64_t fd_limit;
  int error = 0;
};

// False without /proc.
IN_CHILD bool CloseListedFrom(int first) {
  const auto folder = syscall(SYS_openat, AT_FDCWD, "/proc/self/fd",
                              O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return false;
  alignas(dirent64) char entries[4096];
  while (true) {
    const auto size = syscall(SYS_getdents64, folder, entries, sizeof entries);
    if (size <= 0) return size == 0;
    for (const char* at = entries; at < entries + size;
         at += reinterpret_cast<const dirent64*>(at)->d_reclen) {
      int fd = 0;
      for (const char* digit = at + offsetof(dirent64, d_name); *digit >= '0';
           ++digit) {
        fd = fd * 10 + (*digit - '0');
      }
      if (fd >= first && fd != folder) syscall(SYS_close, fd);
    }
  }
}

IN_CHILD void CloseFrom(int first, int64_t limit) {
  // Linux has close_range since 5.9, and the limit may be a billion.
  if (syscall(SYS_close_range, first, UINT_MAX, 0) == 0) return;
  if (CloseListedFrom(first)) return;
  for (int64_t fd = first; fd < limit; ++fd) syscall(SYS_close, fd);
}

// Requires that all lower descriptors are open.
IN_CHILD bool OpenNullAs(int fd, int mode) {
  syscall(SYS_close, fd);
  return syscall(SYS_openat, AT_FDCWD, "/dev/null", mode) == fd;
}

IN_CHILD bool SetUpFiles(const Child& child) {
  const auto passed = child.fd == child.child_fd
                          ? syscall(SYS_fcntl, child.fd, F_SETFD, 0)
                          : syscall(SYS_dup3, child.fd, child.child_fd, 0);
  if (passed < 0 || !OpenNullAs(STDIN_FILENO, O_RDONLY) ||
      !OpenNullAs(STDOUT_FILENO, O_WRONLY)) {
    return false;
  }
  CloseFrom(child.child_fd + 1, child.fd_limit);
  return true;
}

// The handlers go first: none of the program's may run in the child.
IN_CHILD void ResetSignals() {
  // To the kernel, this is both the default action and the empty set.
  static constexpr uint64_t kZeros[4] = {};
  constexpr size_t kSetBytes = (NSIG - 1) / CHAR_BIT;
  for (int number = 1; number < NSIG; ++number) {
    syscall(SYS_rt_sigaction, number, kZeros, nullptr, kSetBytes);
  }
  syscall(SYS_rt_sigprocmask, SIG_SETMASK, kZeros, nullptr, kSetBytes);
}

// Returns only an errno value, the one that execvp would choose.
IN_CHILD int Execute(const Child& child) {
  bool denied = false;
  for (char* const* path = child.paths; *path != nullptr; ++path) {
    syscall(SYS_execve, *path, child.arguments, child.variables);
    if (errno == EACCES) {
      denied = true;
    } else if (errno != ENOENT && errno != ENOTDIR && errno != ESTALE &&
               errno != ENODEV && errno != ETIMEDOUT) {
      return errno;
    }
  }
  return denied ? EACCES : errno;
}

IN_CHILD int RunChild(void* argument) {
  Child& child = *static_cast<Child*>(argument);
  if (syscall(SYS_setsid) >= 0 && SetUpFiles(child)) {
    ResetSignals();
    child.error = Execute(child);
  } else {
    child.error = errno;
  }
  return EXIT_FAILURE;
}

std::vector<std::string> PathsFor(const std::string& program) {
  if (program.empty() || absl::StrContains(program, '/')) return {program};
  const char* folders = std::getenv("PATH");
  std::vector<std::string> paths;
  for (const absl::string_view folder :
       absl::StrSplit(folders == nullptr ? "/bin:/usr/bin" : folders, ':')) {
    paths.push_back(absl::StrCat(folder, folder.empty() ? "" : "/", program));
  }
  return paths;
}

std::vector<char*> PointersTo(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

Spawned Spawn(std::vector<std::string> command, const Environment& environment,
              int fd, int child_fd) {
  std::vector<std::string> paths = PathsFor(command.front());
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment) {
    variables.push_back(absl::StrCat(name, "=", value));
  }
  const std::vector<char*> path_list = PointersTo(paths);
  const std::vector<char*> argument_list = PointersTo(command);
  const std::vector<char*> variable_list = PointersTo(variables);
  Child child = {.paths = path_list.data(),
                 .arguments = argument_list.data(),
                 .variables = variable_list.data(),
                 .fd = fd,
                 .child_fd = child_fd,
                 .fd_limit = sysconf(_SC_OPEN_MAX)};
  std::vector<std::byte> stack(kChildStackBytes);

  const AllSignalsBlocked blocked;
  // Returns once the child has executed the program, or has ended.
  const pid_t pid = __clone(RunChild, stack.data() + stack.size(),
                            CLONE_VM | CLONE_VFORK | SIGCHLD, &child);
  if (pid < 0) return {.error = errno};
  if (child.error == 0) return {.pid = pid};
  waitpid(pid, nullptr, 0);
  return {.error = child.error};
}

}  // namespace muster::worker
