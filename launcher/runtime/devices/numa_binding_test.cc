#include "launcher/runtime/devices/numa_binding.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sched.h>

#include <cstdlib>
#include <fstream>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "launcher/runtime/devices/cpus.h"

namespace muster {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using enum NumaBinding;

std::string Element(const char* type, int index, unsigned cpus, unsigned nodes,
                    const std::string& inside, const char* extra) {
  return absl::StrFormat(
      R"(<object type="%1$s" os_index="%2$d" cpuset="%3$#x" )"
      R"(complete_cpuset="%3$#x" nodeset="%4$#x" complete_nodeset="%4$#x"%5$s>)"
      "\n%6$s</object>\n",
      type, index, cpus, nodes, extra, inside);
}

// Object number `index` among those that span `cores` cores.
std::string Object(const char* type, int index, int cores,
                   const std::string& inside, const char* extra = "") {
  unsigned cpus = 0;
  unsigned nodes = 0;
  for (int core = index * cores; core < (index + 1) * cores; ++core) {
    cpus |= 0x10001U << core;
    nodes |= 1U << (core / 4);
  }
  return Element(type, index, cpus, nodes, inside, extra);
}

std::string Pci(int bus) {
  return absl::StrFormat(R"(<object type="PCIDev" pci_busid="0000:%02x:00.0" )"
                         R"(pci_type="0302 [10de:2330] [10de:16c1] a1"/>)",
                         bus);
}

std::string Core(int core) {
  std::string threads;
  for (const int cpu : {core, core + 16}) {
    threads += Element("PU", cpu, 1U << cpu, 1U << (core / 4), "", "");
  }
  return Object("Core", core, 1, threads);
}

std::string Node(int node) {
  std::string inside = Object("NUMANode", node, 4, "");
  for (int cache = 2 * node; cache < 2 * node + 2; ++cache) {
    inside += Object("L3Cache", cache, 2, Core(2 * cache) + Core(2 * cache + 1),
                     R"( cache_size="1024" depth="3" cache_type="0")");
  }
  for (int i = 0; i < 4; ++i) inside += Pci(0xA0 + 4 * node + i);
  return Object("Group", node, 4, inside);
}

// Two sockets, each of two NUMA nodes, each of two caches, each of two cores.
// Core c has the CPUs c and c + 16. The GPU on bus 0xAn is on node n / 4, and
// the one on bus 0xFF on none in particular.
std::string MadeUpMachine() {
  std::string sockets;
  for (int socket = 0; socket < 2; ++socket) {
    sockets +=
        Object("Package", socket, 8, Node(2 * socket) + Node(2 * socket + 1));
  }
  return "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
         "<topology version=\"2.0\">\n" +
         Object("Machine", 0, 16, sockets + Pci(0xFF)) + "</topology>\n";
}

std::vector<int> AllCpus() {
  std::vector<int> cpus(32);
  std::iota(cpus.begin(), cpus.end(), 0);
  return cpus;
}

// Each worker's CPUs, or else the error.
std::vector<std::string> Bind(NumaBinding binding,
                              const std::vector<int>& buses, int workers,
                              const std::vector<int>& usable = AllCpus()) {
  const std::string path = testing::TempDir() + "/topology.xml";
  std::ofstream(path) << MadeUpMachine();
  setenv("HWLOC_XMLFILE", path.c_str(), 1);
  std::vector<Gpu> gpus;
  gpus.reserve(buses.size());
  for (const int bus : buses) {
    gpus.push_back({.visible_name = "g",
                    .pci_bus_id = absl::StrFormat("00000000:%02X:00.0", bus)});
  }
  const auto bound = CpusForWorkers(binding, gpus, workers, usable);
  if (!bound.ok()) return {bound.status().ToString()};
  std::vector<std::string> lines;
  for (const auto& cpus : *bound) lines.push_back(absl::StrJoin(cpus, " "));
  return lines;
}

TEST(NumaBindingTest, NodeAndSocketFollowEachWorkersGpu) {
  EXPECT_THAT(Bind(kNode, {0xAC, 0xA0, 0xA4}, 2),
              ElementsAre("12 13 14 15 28 29 30 31", "0 1 2 3 16 17 18 19"));
  EXPECT_THAT(Bind(kSocket, {0xAC, 0xA0}, 2, {0, 7, 8, 15, 16, 31}),
              ElementsAre("8 15 31", "0 7 16"));
}

TEST(NumaBindingTest, GpuOnNoNodeIsNearEveryCpu) {
  EXPECT_THAT(Bind(kNode, {0xFF}, 1, {0, 31}), ElementsAre("0 31"));
}

TEST(NumaBindingTest, ExclusiveDealsWholeCoresToAllVisibleGpus) {
  EXPECT_THAT(
      Bind(kExclusive, {0xA0, 0xA8, 0xA1, 0xA2}, 4),
      ElementsAre("0 1 16 17", "8 9 10 11 24 25 26 27", "2 18", "3 19"));
  EXPECT_THAT(Bind(kExclusive, {0xA0, 0xA1}, 1), ElementsAre("0 1 16 17"));
  EXPECT_THAT(Bind(kExclusive, {0xA0, 0xA1}, 2, {1, 3, 17}),
              ElementsAre("1 17", "3"));
}

TEST(NumaBindingTest, CoreComplexDealsCachesLargestFirstAndWrapsAround) {
  EXPECT_THAT(Bind(kCoreComplex, {0xA4, 0xA5, 0xA6}, 3),
              ElementsAre("4 5 20 21", "6 7 22 23", "4 5 20 21"));
  EXPECT_THAT(Bind(kCoreComplex, {0xA4, 0xA5}, 2, {4, 6, 7}),
              ElementsAre("6 7", "4"));
}

TEST(NumaBindingTest, RefusesWhatCannotBeBound) {
  EXPECT_THAT(Bind(kNode, {0xA0}, 2),
              ElementsAre(HasSubstr("workers: 2, visible GPUs: 1")));
  EXPECT_THAT(Bind(kNode, {0x01}, 1),
              ElementsAre(HasSubstr("00000000:01:00.0")));
  EXPECT_THAT(Bind(kNode, {0xA0, 0xA4}, 2, {0}),
              ElementsAre(HasSubstr("near the GPU of local rank 1")));
  EXPECT_THAT(Bind(kExclusive, {0xA0, 0xA1}, 2, {0, 16}),
              ElementsAre(HasSubstr("may use only 1 there")));
}

TEST(UsableCpusTest, FollowsTheAffinityMask) {
  // On a thread, whose mask ends with it.
  std::thread([] {
    const int cpu = UsableCpus().back();
    std::vector<cpu_set_t> mask(cpu / CPU_SETSIZE + 1);
    const size_t bytes = mask.size() * sizeof(cpu_set_t);
    CPU_SET_S(cpu, bytes, mask.data());
    ASSERT_EQ(sched_setaffinity(0, bytes, mask.data()), 0);
    EXPECT_THAT(UsableCpus(), ElementsAre(cpu));
    EXPECT_EQ(UsableCpuCount(), 1);
  }).join();
}

}  // namespace
}  // namespace muster
