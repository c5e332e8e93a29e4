#include "worker/core/spawn.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <string>
#include <thread>

#include "common/unique_fd.h"
#include "worker/core/signals.h"

namespace muster::worker {
namespace {

// What the script writes to descriptor 3.
std::string OutputOf(const std::string& script) {
  std::array<int, 2> ends = {};
  EXPECT_EQ(pipe2(ends.data(), O_CLOEXEC), 0);
  const UniqueFd ours(ends[0]);
  const Spawned child = Spawn({"sh", "-c", script}, {{"A", "b"}}, ends[1], 3);
  close(ends[1]);
  EXPECT_EQ(child.error, 0);
  std::string output;
  for (char byte = 0; read(ours.get(), &byte, 1) == 1;) output += byte;
  EXPECT_EQ(waitpid(child.pid, nullptr, 0), child.pid);
  return output;
}

void ExpectOnlyItsOwnFiles() {
  const UniqueFd stray(fcntl(STDERR_FILENO, F_DUPFD, 200));
  EXPECT_EQ(OutputOf("cd /proc/$$/fd; [ -e 200 ] && echo stray >&3; "
                     "[ 0 -ef /dev/null -a 1 -ef /dev/null ] && echo $A >&3"),
            "b\n");
}

TEST(SpawnTest, PassesOnlyItsOwnFiles) { ExpectOnlyItsOwnFiles(); }

TEST(SpawnTest, NeedsNoCloseRange) {
  constexpr int kCloseRange = 436;
  std::array<sock_filter, 4> old_kernel = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kCloseRange, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog filter = {old_kernel.size(), old_kernel.data()};
  bool filtered = false;
  std::thread([&] {  // the filter ends with its thread
    filtered = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
               prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
    if (filtered) ExpectOnlyItsOwnFiles();
  })
      .join();
  if (!filtered) GTEST_SKIP() << "There is no seccomp here.";
}

TEST(SpawnTest, ADescriptorMayKeepItsNumber) {
  const UniqueFd fd(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 100));
  const Spawned child =
      Spawn({"test", "-e", "/proc/self/fd/100"}, {}, fd.get(), 100);
  int status = -1;
  EXPECT_EQ(waitpid(child.pid, &status, 0), child.pid);
  EXPECT_EQ(status, 0);
}

TEST(SpawnTest, GivesASessionAndDefaultSignals) {
  EXPECT_EQ(OutputOf("set -- $(cat /proc/$$/stat); echo $(($6 - $$)) >&3"),
            "0\n");
  const auto before = std::signal(SIGUSR1, SIG_IGN);
  const AllSignalsBlocked blocked;
  EXPECT_EQ(OutputOf("kill -USR1 $$; echo survived >&3"), "");
  EXPECT_EQ(std::signal(SIGUSR1, before), SIG_IGN);
}

TEST(SpawnTest, RunsNoAtforkHandler) {
  static bool ran = false;
  pthread_atfork([] { ran = true; }, nullptr, nullptr);
  OutputOf("");
  EXPECT_FALSE(ran);
}

TEST(SpawnTest, SaysWhyItCannotAndLeavesNoChild) {
  EXPECT_EQ(Spawn({"muster-absent"}, {}, STDERR_FILENO, 3).pid, -1);
  EXPECT_EQ(Spawn({"/absent"}, {}, STDERR_FILENO, 3).error, ENOENT);
  EXPECT_EQ(Spawn({"/dev/null"}, {}, STDERR_FILENO, 3).error, EACCES);
  EXPECT_EQ(Spawn({"sh"}, {}, -1, 3).error, EBADF);
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
}

}  // namespace
}  // namespace muster::worker
