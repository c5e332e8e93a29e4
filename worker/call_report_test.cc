// What the library tells its agent about its calls.
#include "worker/call_report.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "common/abstract_address.h"
#include "common/framing.h"
#include "common/unique_fd.h"
#include "muster/muster.hpp"
#include "proto/worker.pb.h"
#include "worker/call_log.h"

namespace muster {
namespace {

using nlohmann::json;
using std::chrono::milliseconds;
using std::chrono::seconds;
using worker::CallLog;
using worker::GroupMembers;
using Order = CallLog::Order;

constexpr CallLog::Collective kBarrier = {"muster_barrier"};

std::shared_ptr<const GroupMembers> Members(uint64_t id) {
  return std::make_shared<GroupMembers>(id, std::vector{0, 1}, 0);
}

TEST(CallLogTest, ListsTheOldestCalls) {
  CallLog log;
  const auto members = Members(1);
  std::vector<std::shared_ptr<CallLog::Entry>> entries(40);
  for (auto& entry : entries)
    entry = log.Begin(members, Order::kHost, kBarrier);
  entries[0].reset();
  entries[1]->Withdraw();
  const CallLog::Summary summary = log.Summarize();
  EXPECT_EQ(summary.groups.at(0).begun, 39);
  ASSERT_EQ(summary.calls.size(), 32);
  EXPECT_EQ(summary.calls.front().number, 2);
  EXPECT_EQ(summary.calls.back().number, 33);
}

TEST(CallLogTest, ForgetsOnlyGroupsThatWereFreedLongAgo) {
  CallLog log;
  const auto kept = Members(0);
  log.Begin(kept, Order::kHost, kBarrier);
  for (int id = 1; id <= 0x400; ++id)
    log.Begin(Members(id), Order::kHost, kBarrier);
  const CallLog::Summary summary = log.Summarize();
  EXPECT_LT(summary.groups.size(), 70);
  EXPECT_EQ(summary.groups.front().name, "0");
  EXPECT_EQ(summary.groups.back().name, "400");
}

TEST(CallLogTest, GivesNoPaceOnceTheGpuIsUsed) {
  CallLog log;
  log.Begin(Members(1), Order::kHost, kBarrier);
  const CallLog::Summary::Pace pace = log.Summarize().pace.value();
  EXPECT_EQ(pace.steps, 1);
  EXPECT_THAT(pace.waited, testing::AllOf(testing::Ge(0), testing::Le(1)));
  log.Begin(Members(1), Order::kGpu,
            {.function = "muster_reduce", .on_gpu = true});
  EXPECT_FALSE(log.Summarize().pace);
  EXPECT_EQ(log.Summarize().groups.at(1).name, "1/gpu");
}

TEST(CallLogTest, NamesNoPeerIfThereAreTwo) {
  CallLog log;
  const auto send = log.BeginTransfer(GroupMembers(1, {0, 1}, 0));
  const auto receive = log.BeginTransfer(GroupMembers(2, {2, 0}, 0));
  send->NoteWait(worker::Clock::time_point::max());
  EXPECT_EQ(log.Summarize().awaited.value().peer, 1);
  receive->NoteWait(worker::Clock::time_point::max());
  EXPECT_FALSE(log.Summarize().awaited);
}

TEST(CallReportWriterTest, LeavesOutTheTimeOfASuspension) {
  const worker::Clock::time_point start = worker::Clock::now();
  CallLog::Summary summary = {.changed = start};
  worker::CallReportWriter writer("0");
  const auto still_at = [&](int second) {
    const json report =
        json::parse(writer.Line(summary, start + seconds(second)));
    return report["still"].get<double>();
  };
  EXPECT_EQ(still_at(1), 1.0);
  EXPECT_EQ(still_at(2), 2.0);
  EXPECT_EQ(still_at(600), 4.0);
  summary.changed = start + milliseconds(600500);
  EXPECT_EQ(still_at(601), 0.5);
}

// The test plays the agent of rank 1 of 4, whose peers never come.
class CallReporterTest : public testing::Test {
 protected:
  CallReporterTest() {
    setenv("MUSTER_AGENT_SOCKET", name_.c_str(), /*replace=*/1);
    setenv("MUSTER_WORKER_TICKET", "7", /*replace=*/1);
  }
  ~CallReporterTest() override {
    muster_abandon();
    unsetenv("MUSTER_PROBE");
  }

  static UniqueFd Listen(const std::string& name) {
    const AbstractAddress address(name);
    UniqueFd fd(socket(AF_UNIX, SOCK_STREAM, 0));
    EXPECT_EQ(bind(fd.get(), address.get(), address.size()), 0);
    EXPECT_EQ(listen(fd.get(), 1), 0);
    return fd;
  }

  static bool IsReadable(const UniqueFd& fd) {
    pollfd readable = {.fd = fd.get(), .events = POLLIN};
    return poll(&readable, 1, 0) > 0;
  }

  static void Write(const UniqueFd& fd, const std::string& bytes) {
    EXPECT_EQ(write(fd.get(), bytes.data(), bytes.size()), bytes.size());
  }

  proto::WorkerRequest Receive() {
    FrameReader frames;
    proto::WorkerRequest request;
    for (char byte = 0; read(agent_.get(), &byte, 1) == 1;) {
      frames.Append({&byte, 1});
      if (const auto frame = frames.Next().value()) {
        EXPECT_TRUE(request.ParseFromString(*frame));
        break;
      }
    }
    return request;
  }

  // Answers the next request.
  void Reply(absl::StatusCode code = absl::StatusCode::kOk) {
    proto::WorkerReply reply;
    reply.set_id(Receive().id());
    reply.set_error_code(static_cast<int>(code));
    reply.mutable_placement()->set_rank(1);
    reply.mutable_placement()->set_world_size(4);
    Write(agent_, Frame(reply.SerializeAsString()));
  }

  void Admit() {
    agent_.Reset(accept(agent_listener_.get(), nullptr, nullptr));
    Reply();
  }

  void Join() {
    auto init = std::async(std::launch::async, [] { Init(); });
    Admit();
    init.get();
  }

  void AcceptReports() {
    reports_.Reset(accept(calls_listener_.get(), nullptr, nullptr));
  }

  void JoinWithReports() {
    Join();
    AcceptReports();
  }

  // Null once the worker has closed its end.
  json Next() const {
    std::string line;
    for (char byte = 0; read(reports_.get(), &byte, 1) == 1; line += byte) {
      if (byte == '\n') return json::parse(line);
    }
    return nullptr;
  }

  json Last() const {
    json last;
    for (json report = Next(); !report.is_null(); report = Next())
      last = report;
    return last;
  }

  json AskUntil(const std::function<bool(json&)>& wanted) const {
    while (true) {
      Write(reports_, "\n");
      if (json report = Next(); report.is_null() || wanted(report))
        return report;
    }
  }

  static inline int tests_ = 0;
  const std::string name_ = "muster-report-test-" + std::to_string(getpid()) +
                            "-" + std::to_string(++tests_);
  const UniqueFd agent_listener_ = Listen(name_);
  UniqueFd calls_listener_ = Listen(name_ + "-calls");
  UniqueFd agent_;
  UniqueFd reports_;
  std::array<float, 4> values_ = {};
};

TEST_F(CallReporterTest, ReportsWithoutBeingAsked) {
  JoinWithReports();
  json first = Next();
  EXPECT_GT(Next()["still"], first["still"]);
  first.erase("still");
  EXPECT_EQ(first, json::parse(R"({"ticket": "7", "source": "library",
      "groups": [], "calls": [], "steps": 0, "waited": 0})"));
}

TEST_F(CallReporterTest, ListsTheCallsUnderWay) {
  JoinWithReports();
  std::array<Work, 3> works;
  AllReduce(values_, MUSTER_SUM, {.work = &works[0]});
  Barrier({.work = &works[1]});
  std::array<float, 16> all = {};
  AllGather(values_, all, {.work = &works[2]});
  json report = AskUntil([](json& r) { return r["calls"].size() == 3; });
  EXPECT_EQ(report["calls"], json::parse(R"([
      {"group": "0", "number": 1, "operation": "all_reduce", "shape": "[4]",
       "elements": 4, "type": "float32", "ended": false},
      {"group": "0/barrier", "number": 1, "operation": "barrier", "ended": false},
      {"group": "0", "number": 2, "operation": "all_gather", "ended": false}])"));
  EXPECT_EQ(report["groups"][0]["name"], "0");
  EXPECT_EQ(report["groups"][0]["ranks"], json({0, 4, 1}));
  EXPECT_EQ(report["groups"][0]["begun"], 2);
  muster_abandon();
}

TEST_F(CallReporterTest, ABarrierThatTimedOutLeavesItsNumberToTheNext) {
  JoinWithReports();
  for (const auto code :
       {absl::StatusCode::kDeadlineExceeded, absl::StatusCode::kOk}) {
    auto barrier = std::async(std::launch::async, [] {
      return muster_barrier(MUSTER_WORLD, nullptr);
    });
    Reply(code);
    EXPECT_EQ(barrier.get() == MUSTER_OK, code == absl::StatusCode::kOk);
  }
  Finalize();
  json last = Last();
  EXPECT_EQ(last["groups"][0]["begun"], 1);
  EXPECT_EQ(last["steps"], 1);
  EXPECT_EQ(last["calls"], json::array());
}

TEST_F(CallReporterTest, NamesThePeerOnlyWhileItWaits) {
  JoinWithReports();
  Work posted;
  muster::Receive(values_, 3, {.work = &posted});
  auto send = std::async(std::launch::async,
                         [&] { EXPECT_THROW(Send(values_, 2), Error); });
  const auto has_peer = [](json& report) { return report.contains("peer"); };
  EXPECT_EQ(AskUntil(has_peer)["peer"],
            json({{"operation", "send"}, {"rank", 2}}));
  auto wait = std::async(std::launch::async,
                         [&] { EXPECT_THROW(posted.Wait(), Error); });
  EXPECT_EQ(AskUntil(std::not_fn(has_peer))["groups"], json::array());
  muster_abandon();
}

TEST_F(CallReporterTest, AnAgentThatDoesNotReadDelaysNothing) {
  JoinWithReports();
  // Each report is then larger than the socket's buffer.
  std::vector<Group> groups;
  groups.reserve(5000);
  for (int i = 0; i < 5000; ++i) {
    AllReduce(values_, MUSTER_SUM,
              {.group = groups.emplace_back(std::vector{1})});
  }
  Write(reports_, "\n");
  AllReduce(values_, MUSTER_SUM, {.group = groups[0]});
  EXPECT_EQ(
      AskUntil([](json& r) { return r["steps"] == 5001; })["groups"].size(),
      5000);
  Write(reports_, "\n");
  Finalize();
}

TEST_F(CallReporterTest, AForkedChildHasNoSocket) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "ASan takes what the parent's other threads held for leaks";
#endif
  const auto sockets = [] {
    int count = 0;
    for (const auto& fd :
         std::filesystem::directory_iterator("/proc/self/fd")) {
      count += fd.is_socket() ? 1 : 0;
    }
    return count;
  };
  JoinWithReports();
  const int before = sockets();
  const pid_t child = fork();
  // It closes the socket for requests and that for reports.
  if (child == 0) std::exit(before - sockets());
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(WEXITSTATUS(status), 2);
  const Group alone({1});
  AllReduce(values_, MUSTER_SUM, {.group = alone});
  EXPECT_EQ(AskUntil([](json& r) { return r["steps"] == 1; })["ticket"], "7");
}

// GoogleTest runs a suite of this name first. TSan lets a child start threads
// only if its parent had none.
using CallReporterDeathTest = CallReporterTest;

TEST_F(CallReporterDeathTest, ReportsOnceMoreAtAFailingExit) {
  const pid_t child = fork();
  if (child == 0) {
    Init();
    const Group alone({1});
    AllReduce(values_, MUSTER_SUM, {.group = alone});
    std::exit(3);
  }
  Admit();
  AcceptReports();
  EXPECT_EQ(Last()["steps"], 1);
  waitpid(child, nullptr, 0);
}

TEST_F(CallReporterTest, CanBeSwitchedOff) {
  setenv("MUSTER_PROBE", "0", /*replace=*/1);
  Join();
  EXPECT_FALSE(IsReadable(calls_listener_));
}

TEST_F(CallReporterTest, NeedsNoListener) {
  calls_listener_.Reset();
  Join();
  const Group alone({1});
  EXPECT_NO_THROW(AllReduce(values_, MUSTER_SUM, {.group = alone}));
}

}  // namespace
}  // namespace muster
