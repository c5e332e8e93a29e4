#include "launcher/runtime/process/spawn.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <filesystem>
#include <memory>

#include "launcher/runtime/process/process_table.h"
#include "launcher/runtime/process/system_calls.h"

namespace muster {
namespace {

// The child shares our memory until it execs, so all is made ready for it.
struct Launch {
  const SpawnOptions& options;
  pid_t parent;
  std::vector<char*> arguments;
  std::vector<char*> variables;
  std::vector<cpu_set_t> cpu_mask;
  int error = 0;
};

std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& s : strings) {
    pointers.push_back(const_cast<char*>(s.c_str()));
  }
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<cpu_set_t> CpuMask(const std::vector<uint32_t>& cpus) {
  std::vector<cpu_set_t> mask;
  for (const uint32_t cpu : cpus) {
    mask.resize(std::max<size_t>(mask.size(), cpu / CPU_SETSIZE + 1));
    CPU_SET(cpu % CPU_SETSIZE, &mask[cpu / CPU_SETSIZE]);
  }
  return mask;
}

bool SetUpChild(const Launch& launch) {
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != launch.parent) return false;
  // Lets the stack tools attach where Yama allows only ancestors to.
  prctl(PR_SET_PTRACER, launch.parent);
  for (int fd = 0; fd < 3; ++fd) {
    if (dup2(launch.options.standard_fds[fd], fd) < 0) return false;
  }
  // dup2 leaves a descriptor as it is if it already has that number.
  if (const int fd = launch.options.socket_fd;
      fd > 0 &&
      (dup2(launch.options.socket, fd) < 0 || fcntl(fd, F_SETFD, 0) < 0)) {
    return false;
  }
  if (!launch.cpu_mask.empty() &&
      sched_setaffinity(0, launch.cpu_mask.size() * sizeof(cpu_set_t),
                        launch.cpu_mask.data()) != 0) {
    return false;
  }
  setrlimit(RLIMIT_NOFILE, &launch.options.open_files);
  sigset_t none;
  sigemptyset(&none);
  return pthread_sigmask(SIG_SETMASK, &none, nullptr) == 0;
}

int RunChild(void* argument) {
  Launch& launch = *static_cast<Launch*>(argument);
  if (SetUpChild(launch)) {
    execvpe(launch.arguments[0], launch.arguments.data(),
            launch.variables.data());
  }
  launch.error = errno;
  // Not _exit: sanitizers would act on it, in memory that is the parent's.
  return 127;
}

// Returns once the child has called exec, or has failed.
pid_t StartChild(Launch& launch, char* stack_top) {
#ifndef __SANITIZE_THREAD__
  return clone(RunChild, stack_top, CLONE_VM | CLONE_VFORK | SIGCHLD, &launch);
#else
  // TSan takes every clone for a fork, and would reset its state in our memory.
  void* shared = mmap(nullptr, sizeof launch, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  auto* copy = new (shared) Launch(launch);
  const pid_t pid = clone(RunChild, stack_top, CLONE_VFORK | SIGCHLD, copy);
  launch.error = copy->error;
  copy->~Launch();
  munmap(shared, sizeof launch);
  return pid;
#endif
}

}  // namespace

// posix_spawn cannot set the death signal, limits or CPUs, and fork would copy
// our page tables for every worker.
Spawned Spawn(const SpawnOptions& options) {
  std::vector<std::string> variables;
  variables.reserve(options.environment.size());
  for (const auto& [name, value] : options.environment) {
    variables.push_back(name);
    variables.back().append("=").append(value);
  }
  Launch launch{options, getpid(), Pointers(options.arguments),
                Pointers(variables), CpuMask(options.cpus)};

  // execvpe copies the arguments to the stack for a script without "#!".
  const size_t stack_size = (size_t{64} << 10) + 16 * launch.arguments.size();
  const auto stack = std::make_unique_for_overwrite<char[]>(stack_size);
  const pid_t pid = StartChild(launch, stack.get() + stack_size);
  if (pid < 0) return {.error = errno};
  if (launch.error == 0) return {.pid = pid};
  waitpid(pid, nullptr, 0);
  return {.error = launch.error};
}

rlimit RaiseOpenFileLimit() {
  rlimit old{};
  getrlimit(RLIMIT_NOFILE, &old);
  const rlimit raised{.rlim_cur = old.rlim_max, .rlim_max = old.rlim_max};
  setrlimit(RLIMIT_NOFILE, &raised);
  return old;
}

void CloseInheritedDescriptors(int keep) {
  if ((keep == 3 || syscall(SYS_close_range, 3, keep - 1, 0) == 0) &&
      syscall(SYS_close_range, keep + 1, UINT_MAX, 0) == 0) {
    return;
  }
  // Linux before 5.9.
  for (const std::filesystem::path& entry : ListFolder("/proc/self/fd")) {
    const int fd = std::stoi(entry.filename());
    if (fd > 2 && fd != keep) close(fd);
  }
}

}  // namespace muster
