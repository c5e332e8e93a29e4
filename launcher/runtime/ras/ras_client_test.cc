#include "launcher/runtime/ras/ras_client.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <functional>
#include <future>
#include <ostream>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/unique_fd.h"
#include "launcher/runtime/net/sockets.h"

namespace muster {

void PrintTo(const RasGroup& group, std::ostream* out) {
  *out << absl::StrFormat("%s of %d: %d, all %d, '%s'", group.name, group.size,
                          group.begun, group.reached_by_all, group.operation);
}

namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;
using ::testing::SizeIs;
using Groups = std::map<pid_t, std::vector<RasGroup>>;

constexpr absl::Duration kLimit = absl::Seconds(40);

std::string Rank(const std::string& host, pid_t pid, int all_reduces,
                 int broadcasts = 0) {
  return absl::StrFormat(
      R"({"rank": 0, "host": "%s", "pid": %d, "cuda_dev": 0, "nvml_dev": 0,
          "status": {"init_state": 0, "async_error": 0, "abort_flag": false},
          "collective_counts": {"Broadcast": %d, "Reduce": 0, "AllGather": 0,
                                "ReduceScatter": 0, "AllReduce": %d}})",
      host, pid, broadcasts, all_reduces);
}

// One more rank is missing.
std::string Communicator(const std::string& hash,
                         const std::vector<std::string>& ranks) {
  return absl::StrFormat(
      R"({"hash": "%s", "secondary_hash": "0x1:0x2", "size": %d, "ranks": [%s],
          "missing_ranks": [{"rank": 9, "host": "unknown", "pid": -1,
                             "status": {"unresponsive": true}}]})",
      hash, ranks.size() + 1, absl::StrJoin(ranks, ","));
}

std::string Status(const std::vector<std::string>& communicators) {
  return absl::StrFormat(
      R"({"nccl_version": "2.28.9", "communicators": [%s],
          "ras": {"collection_time_sec": 0.001, "timeouts_count": 0}})",
      absl::StrJoin(communicators, ","));
}

Groups Read(const std::string& json) {
  std::istringstream stream(json);
  return ReadRasStatus(
      stream, [](const std::string& host, pid_t) { return host == "here"; });
}

TEST(RasStatusTest, ComparesEachProcessWithTheLowestRank) {
  EXPECT_EQ(Read(Status({Communicator("0xa", {Rank("here", 7, 810, 2),
                                              Rank("here", 8, 809, 2)}),
                         Communicator("0xb", {Rank("here", 7, 5, 2),
                                              Rank("there", 7, 5, 1)})})),
            (Groups{{7,
                     {{"0xa:0x1:0x2", 3, 812, 811, "all_reduce"},
                      {"0xb:0x1:0x2", 3, 7, 6, "broadcast"}}},
                    {8, {{"0xa:0x1:0x2", 3, 811, 811, ""}}}}));
}

TEST(RasStatusTest, AProcessWithSeveralRanksCountsAsItsLowest) {
  EXPECT_EQ(Read(Status({Communicator(
                "0xa", {Rank("here", 7, 5), Rank("here", 7, 4)})})),
            (Groups{{7, {{"0xa:0x1:0x2", 3, 4, 4, ""}}}}));
}

TEST(RasStatusTest, GivesNothingForAMalformedAnswer) {
  const std::string good =
      Status({Communicator("0xa", {Rank("here", 7, 812)})});
  ASSERT_THAT(Read(good), SizeIs(1));
  for (size_t size = 0; size < good.size(); ++size) {
    EXPECT_THAT(Read(good.substr(0, size)), IsEmpty()) << size;
  }
  const std::pair<std::string, std::string> changes[] = {
      {"812", "-1"},
      {"812", "\"812\""},
      {"812", "1e99"},
      {"812", "18446744073709551615"},
      {"0xa", "\\u001b[2J"},
      {"0xa", std::string(1000, 'a')},
      {"\"size\": 2", "\"size\": 4294967298"},
      {"\"ranks\"", "\"other\""},
      {"false", std::string(100000, '[') + std::string(100000, ']')},
      {"here", "\xff"},
  };
  for (const auto& [from, to] : changes) {
    EXPECT_THAT(Read(absl::StrReplaceAll(good, {{from, to}})), IsEmpty())
        << to.substr(0, 40);
  }
}

// The test's own process is the worker, and serves on a port of its own.
class RasClientTest : public testing::Test {
 protected:
  static UniqueFd SharedListener(const std::string& host, uint32_t port) {
    const SocketAddress address = Resolve(host, port)->front();
    UniqueFd fd(socket(address.storage.ss_family, SOCK_STREAM, 0));
    const int on = 1;
    setsockopt(fd.get(), SOL_SOCKET, SO_REUSEPORT, &on, sizeof on);
    const auto* raw = reinterpret_cast<const sockaddr*>(&address.storage);
    const bool ok =
        bind(fd.get(), raw, address.length) == 0 && listen(fd.get(), 8) == 0;
    return ok ? std::move(fd) : UniqueFd();
  }

  static bool Write(int fd, const std::string& bytes) {
    return send(fd, bytes.data(), bytes.size(), MSG_NOSIGNAL) ==
           std::ssize(bytes);
  }

  static bool IsDialled(const UniqueFd& listener, int wait_ms = 0) {
    pollfd readable = {.fd = listener.get(), .events = POLLIN};
    return poll(&readable, 1, wait_ms) > 0;
  }

  UniqueFd Accept() const {
    return IsDialled(listener_, 20000)
               ? UniqueFd(accept(listener_.get(), nullptr, nullptr))
               : UniqueFd();
  }

  // Serves one client until it hangs up, and returns its commands.
  std::vector<std::string> Serve() const {
    const UniqueFd client = Accept();
    std::vector<std::string> commands;
    std::string line;
    for (char byte = 0; read(client.get(), &byte, 1) == 1;) {
      if (byte != '\n') {
        line += byte;
        continue;
      }
      if (line == "STATUS") {
        on_status_(client.get());
      } else if (line.starts_with("CLIENT")) {
        Write(client.get(), "SERVER PROTOCOL 2\n");
      } else {
        Write(client.get(), line.starts_with("SET") ? format_reply_ : "OK\n");
      }
      commands.push_back(std::exchange(line, ""));
    }
    return commands;
  }

  Environment At(const std::string& host) const {
    return {{"NCCL_RAS_ADDR",
             absl::StrCat(host, ":", OwnEnd(listener_.get()).Port())}};
  }

  Groups Ask(const std::string& host = "localhost",
             absl::Duration limit = kLimit) {
    auto server = std::async(std::launch::async, [this] { return Serve(); });
    Groups groups = AskRas({getpid()}, At(host), limit);
    commands_ = server.get();
    return groups;
  }

  UniqueFd listener_ = SharedListener("127.0.0.1", 0);
  std::string format_reply_ = "OK\n";
  // Another host has a process with our pid.
  std::function<void(int)> on_status_ = [](int fd) {
    Write(
        fd,
        Status({Communicator("0xa", {Rank("192.0.2.1", getpid(), 811),
                                     Rank("127.0.0.1", getpid(), 812),
                                     Rank("127.0.0.1", getpid() + 1, 812)})}));
  };
  std::vector<std::string> commands_;
};

TEST_F(RasClientTest, ReportsOnlyOurProcessesOnThisHost) {
  EXPECT_THAT(Ask(), ElementsAre(Pair(
                         getpid(), ElementsAre(RasGroup{"0xa:0x1:0x2", 4, 812,
                                                        811, "all_reduce"}))));
  EXPECT_THAT(commands_, ElementsAre("CLIENT PROTOCOL 2", "TIMEOUT 10",
                                     "SET FORMAT json", "STATUS"));
}

TEST_F(RasClientTest, TakesAnIpv6Address) {
  listener_ = SharedListener("::1", 0);
  if (!listener_.valid()) GTEST_SKIP() << "this machine has no IPv6";
  EXPECT_THAT(Ask("[::1]"), SizeIs(1));
}

TEST_F(RasClientTest, AsksNoStatusOfAnOldService) {
  format_reply_ = "ERROR: Unknown command SET FORMAT json\n";
  EXPECT_THAT(Ask(), IsEmpty());
  EXPECT_EQ(commands_.back(), "SET FORMAT json");
}

TEST_F(RasClientTest, GivesUpOnASilentService) {
  EXPECT_THAT(AskRas({getpid()}, At("localhost"), absl::Seconds(1)), IsEmpty());
  EXPECT_TRUE(IsDialled(listener_));
}

TEST_F(RasClientTest, DialsAgainIfItIsNotGreeted) {
  auto server = std::async(std::launch::async, [this] {
    const UniqueFd unserved = Accept();
    Serve();
  });
  EXPECT_THAT(AskRas({getpid()}, At("localhost"), absl::Seconds(8)), SizeIs(1));
}

TEST_F(RasClientTest, CutsAnEndlessAnswerShort) {
  size_t sent = 0;
  on_status_ = [&](int fd) {
    const std::string spaces(1 << 20, ' ');
    while (Write(fd, spaces)) sent += spaces.size();
  };
  EXPECT_THAT(Ask(), IsEmpty());
  EXPECT_LT(sent, size_t{200} << 20);
}

TEST_F(RasClientTest, DialsOnlyTheAddressThatTheVariableNames) {
  EXPECT_THAT(AskRas({getpid()}, At("127.0.0.2"), kLimit), IsEmpty());
  const uint32_t wraps = OwnEnd(listener_.get()).Port() + 65536;
  for (const std::string& text : {std::string(":"), std::string("localhost"),
                                  absl::StrCat("localhost:", wraps)}) {
    EXPECT_THAT(AskRas({getpid()}, {{"NCCL_RAS_ADDR", text}}, kLimit),
                IsEmpty());
  }
  EXPECT_FALSE(IsDialled(listener_));
}

TEST_F(RasClientTest, DialsNoPortThatAnotherProcessListensOn) {
  // The child holds the first listener, and only we hold the second.
  std::array<int, 2> ends = {};
  ASSERT_EQ(pipe(ends.data()), 0);
  const UniqueFd waits(ends[0]);
  UniqueFd releases(ends[1]);
  const pid_t child = fork();
  if (child == 0) {
    releases.Reset();
    char byte = 0;
    _exit(static_cast<int>(read(waits.get(), &byte, 1)));
  }
  const UniqueFd second =
      SharedListener("127.0.0.1", OwnEnd(listener_.get()).Port());
  EXPECT_TRUE(second.valid());
  EXPECT_THAT(AskRas({child}, At("localhost"), kLimit), IsEmpty());
  releases.Reset();
  waitpid(child, nullptr, 0);
  EXPECT_THAT(AskRas({child}, At("localhost"), kLimit), IsEmpty());
  EXPECT_FALSE(IsDialled(listener_));
  EXPECT_FALSE(IsDialled(second));
}

}  // namespace
}  // namespace muster
