#include "common/memory.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <string>

namespace muster {
namespace {

uint64_t AvailableWith(const std::map<std::string, std::string>& files) {
  const std::string root =
      testing::TempDir() + "/" +
      testing::UnitTest::GetInstance()->current_test_info()->name();
  std::filesystem::remove_all(root);
  std::filesystem::create_directories(root + "/proc");
  std::ofstream(root + "/proc/meminfo") << "MemAvailable:      9000 kB\n";
  for (const auto& [name, text] : files) {
    const std::filesystem::path path = root + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  }
  return AvailableMemory(root);
}

TEST(AvailableMemoryTest, IsTheMachinesWithoutALimit) {
  EXPECT_EQ(AvailableWith({{"/proc/self/cgroup", "0::/job\n"},
                           {"/sys/fs/cgroup/job/memory.max", "max\n"}}),
            9000 * 1024);
}

// As under Slurm, where the limit is the job's and the process is in a task's.
TEST(AvailableMemoryTest, FindsALimitFurtherUpAndCountsFilePagesAsFree) {
  EXPECT_EQ(AvailableWith({{"/proc/self/cgroup", "0::/job/step/task\n"},
                           {"/sys/fs/cgroup/job/step/task/memory.max", "max\n"},
                           {"/sys/fs/cgroup/job/memory.max", "1000\n"},
                           {"/sys/fs/cgroup/job/memory.current", "900\n"},
                           {"/sys/fs/cgroup/job/memory.stat",
                            "shmem 50\ninactive_file 200\nactive_file 100\n"}}),
            400);
}

TEST(AvailableMemoryTest, ReadsVersion1InAContainer) {
  const std::string top = "/sys/fs/cgroup/memory/memory.";
  EXPECT_EQ(AvailableWith({{"/proc/self/cgroup", "4:memory:/docker/1f\n0::/\n"},
                           {top + "limit_in_bytes", "1000\n"},
                           {top + "usage_in_bytes", "700\n"},
                           {top + "stat", "total_inactive_file 100\n"}}),
            400);
}

}  // namespace
}  // namespace muster
