#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "launcher/runtime/frameworks/pmi/service.h"

namespace muster {
namespace {

using ::testing::HasSubstr;

constexpr char kInit[] = "cmd=init pmi_version=1 pmi_subversion=1";

// The reply, or the complaint.
std::string Ask(PmiService& node, uint32_t local_rank,
                const std::string& line) {
  const auto step = node.OnLine(local_rank, line);
  return step.ok() ? step->reply : std::string(step.status().message());
}

// Of two nodes, with two workers and one.
PmiService Initialized(uint32_t workers) {
  PmiService node("job", {2, 1}, workers);
  for (uint32_t i = 0; i < workers; ++i) Ask(node, i, kInit);
  return node;
}

std::string EnterBarrier(PmiService& node, uint32_t local_rank) {
  return node.OnLine(local_rank, "cmd=barrier_in")->barrier.value_or("none");
}

TEST(ParsePmiRequestTest, SplitsWords) {
  const struct {
    const char* line;
    std::optional<PmiRequest> want;
  } cases[] = {
      {"", PmiRequest()},
      {" key=k  cmd=get ", PmiRequest{{"cmd", "get"}, {"key", "k"}}},
      {"key= value=", PmiRequest{{"key", ""}, {"value", ""}}},
      {"key=a=b value= x=y z ",
       PmiRequest{{"key", "a=b"}, {"value", " x=y z "}}},
      {"message=out of memory", PmiRequest{{"message", "out of memory"}}},
      {"cmd", std::nullopt},
      {"=get", std::nullopt},
      {"cmd=get stray key=k", std::nullopt},
  };
  for (const auto& c : cases)
    EXPECT_EQ(ParsePmiRequest(c.line), c.want) << c.line;
}

TEST(ProcessMappingTest, FoldsRunsOfEqualNodes) {
  EXPECT_EQ(ProcessMapping({4, 4}), "(vector,(0,2,4))");
  EXPECT_EQ(ProcessMapping({2, 2, 4, 2}), "(vector,(0,2,2),(2,1,4),(3,1,2))");
  EXPECT_EQ(ProcessMapping(std::vector<uint32_t>(9000, 8)),
            "(vector,(0,9000,8))");
}

TEST(ProcessMappingTest, IsEmptyIfTooLong) {
  std::vector<uint32_t> sizes(400, 1);
  for (size_t i = 0; i < sizes.size(); i += 2) sizes[i] = 2;
  EXPECT_EQ(ProcessMapping(sizes), "");
}

TEST(PmiServiceTest, AnswersASession) {
  const std::pair<std::string, std::string> steps[] = {
      {"cmd=init pmi_version=2 pmi_subversion=0",
       "response_to_init pmi_version=1 pmi_subversion=1 rc=1"},
      {kInit, "response_to_init pmi_version=1 pmi_subversion=1 rc=0"},
      {"cmd=get_maxes",
       "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024"},
      {"cmd=get_appnum novel=1", "appnum rc=0 appnum=0"},
      {"cmd=get_my_kvsname", "my_kvsname rc=0 kvsname=job"},
      {"cmd=get_universe_size", "universe_size rc=0 size=3"},
      {"cmd=get kvsname=job key=PMI_process_mapping",
       "get_result rc=0 value=(vector,(0,1,2),(1,1,1))"},
      {"cmd=get key=k", "get_result rc=1 msg=not_found"},
      {"cmd=put key=k value=v", "put_result rc=0"},
      {"cmd=get key=k", "get_result rc=0 value=v"},
      {"cmd=put value=v", "put_result rc=1 msg=bad_length"},
      {"cmd=put key=" + std::string(65, 'k'), "put_result rc=1 msg=bad_length"},
      {"cmd=put key=k value=" + std::string(1025, 'v'),
       "put_result rc=1 msg=bad_length"},
      {"cmd=publish_name service=s", "publish_result rc=1 msg=not_supported"},
      {"cmd=lookup_name service=s", "lookup_result rc=1 msg=not_supported"},
      {"cmd=finalize", "finalize_ack rc=0"},
  };
  PmiService node("job", {2, 1}, 2);
  for (const auto& [line, reply] : steps) {
    EXPECT_EQ(Ask(node, 1, line), "cmd=" + reply + "\n");
  }
  EXPECT_FALSE(node.in_session(1));
}

TEST(PmiServiceTest, ABarrierCarriesEachPutOnce) {
  PmiService a = Initialized(2);
  PmiService b = Initialized(1);
  for (const std::string value : {" two words ", ""}) {
    Ask(a, 1, "cmd=put key=k value=" + value);
    const std::string puts[] = {EnterBarrier(a, 0), EnterBarrier(a, 1),
                                EnterBarrier(b, 0)};
    EXPECT_EQ(puts[1], "k " + value + "\n");
    const std::vector<absl::string_view> all = {puts[0], puts[1], puts[2]};
    a.LeaveBarrier(0, all);
    a.LeaveBarrier(1, all);
    EXPECT_EQ(b.LeaveBarrier(0, all), "cmd=barrier_out rc=0\n");
    EXPECT_EQ(Ask(b, 0, "cmd=get key=k"),
              "cmd=get_result rc=0 value=" + value + "\n");
  }
}

TEST(PmiServiceTest, LimitsWhatANodePuts) {
  PmiService node = Initialized(1);
  // With its separators, an entry has 1 KiB.
  const std::string put = "cmd=put key=k value=" + std::string(1021, 'v');
  for (int i = 0; i < 12 << 10; ++i) {
    ASSERT_EQ(Ask(node, 0, put), "cmd=put_result rc=0\n");
  }
  EXPECT_THAT(Ask(node, 0, put), HasSubstr("rc=1"));
}

TEST(PmiServiceTest, RefusesSpawnOnceForAllItsPrograms) {
  PmiService node = Initialized(1);
  std::string replies;
  for (const char* so_far : {"spawnssofar=1", "spawnssofar=2"}) {
    EXPECT_EQ(replies, "");
    for (const char* line :
         {"mcmd=spawn", "arg1=a b", "totspawns=2", so_far, "endcmd"}) {
      replies += Ask(node, 0, line);
    }
  }
  EXPECT_EQ(replies, "cmd=spawn_result rc=1 msg=not_supported\n");
}

TEST(PmiServiceTest, NamesWhatBreaksTheProtocol) {
  PmiService node("job", {1}, 1);
  EXPECT_EQ(Ask(node, 0, "hello"),
            "wrote 'hello' to PMI_FD, which is not PMI-1");
  EXPECT_THAT(Ask(node, 0, "cmd=barrier_in"), HasSubstr("before init"));
  Ask(node, 0, kInit);
  EXPECT_THAT(Ask(node, 0, kInit), HasSubstr("a second time"));
  EXPECT_THAT(Ask(node, 0, "cmd=dance"), HasSubstr("not PMI-1"));
  EnterBarrier(node, 0);
  EXPECT_THAT(Ask(node, 0, "cmd=barrier_in"), HasSubstr("while in a barrier"));
}

TEST(PmiServiceTest, TakesAnAbortAtAnyTime) {
  PmiService node("job", {1}, 1);
  EXPECT_EQ(node.OnLine(0, "cmd=abort")->abort_code, 1);
  Ask(node, 0, kInit);
  EnterBarrier(node, 0);
  EXPECT_EQ(node.OnLine(0, "cmd=abort exitcode=9 message=a b")->abort_code, 9);
}

TEST(PmiServiceTest, ASkippedBarrierBringsItsPutsLater) {
  PmiService service("job", {1, 1}, 1);
  ASSERT_TRUE(service.OnLine(0, "cmd=init pmi_version=1").ok());
  EXPECT_EQ(service.SkipBarrier(0), "");
  ASSERT_TRUE(service.OnLine(0, "cmd=barrier_in").ok());
  EXPECT_EQ(service.SkipBarrier(0), "cmd=barrier_out rc=0\n");
  EXPECT_TRUE(service.lacks_puts(0));

  ASSERT_TRUE(service.OnLine(0, "cmd=barrier_in").ok());
  EXPECT_EQ(service.LeaveBarrier(0, {"key late\n"}), "");
  EXPECT_FALSE(service.lacks_puts(0));
  EXPECT_EQ(service.LeaveBarrier(0, {}), "cmd=barrier_out rc=0\n");
  EXPECT_EQ(service.OnLine(0, "cmd=get key=key")->reply,
            "cmd=get_result rc=0 value=late\n");
}

}  // namespace
}  // namespace muster
