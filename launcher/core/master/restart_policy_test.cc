#include "launcher/core/master/restart_policy.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

namespace muster {
namespace {

using proto::Verdict;

proto::JobRules Rules(uint32_t min_nodes, uint32_t max_restarts) {
  proto::JobRules rules;
  rules.set_min_nodes(min_nodes);
  rules.set_max_nodes(2);
  rules.set_max_restarts(max_restarts);
  rules.set_max_restart_delay_us(500'000);
  rules.add_no_restart_on(64);
  return rules;
}

TEST(RestartPolicyTest, CountsWhatIsNotAChangeOfSize) {
  const struct {
    const char* name;
    proto::JobRules rules;
    Verdict::Cause cause;
    int status;
    bool final;
    uint32_t restarts_next;
  } cases[] = {
      {"failure", Rules(2, 1), Verdict::WORKER_FAILED, 1, false, 1},
      {"none left", Rules(1, 0), Verdict::WORKER_FAILED, 1, true, 0},
      {"named status", Rules(2, 1), Verdict::WORKER_FAILED, 64, true, 0},
      {"hang", Rules(1, 1), Verdict::HUNG, 124, false, 1},
      {"elastic loss", Rules(1, 0), Verdict::NODE_LOST, 69, false, 0},
      {"fixed loss", Rules(2, 1), Verdict::NODE_LOST, 69, false, 1},
      {"fixed leaver", Rules(2, 0), Verdict::NODE_LEFT, 143, true, 0},
      {"Ctrl-C", Rules(1, 5), Verdict::INTERRUPTED, 130, true, 0},
  };
  for (const auto& c : cases) {
    Verdict verdict;
    verdict.set_cause(c.cause);
    verdict.set_exit_status(c.status);
    RestartPolicy().Decide(c.rules, absl::Seconds(1), verdict);
    EXPECT_EQ(verdict.final(), c.final) << c.name;
    EXPECT_EQ(verdict.restarts_next(), c.restarts_next) << c.name;
  }
}

TEST(RestartPolicyTest, BacksOffUntilAGenerationLasts) {
  RestartPolicy policy;
  std::vector<int64_t> delays_ms;
  for (const int seconds : {1, 1, 1, 1, 1, 60, 1}) {
    Verdict verdict;
    verdict.set_cause(Verdict::WORKER_FAILED);
    policy.Decide(Rules(2, 9), absl::Seconds(seconds), verdict);
    delays_ms.push_back(verdict.restart_delay_us() / 1000);
  }
  EXPECT_THAT(delays_ms, ::testing::ElementsAre(0, 100, 200, 400, 500, 0, 100));
}

}  // namespace
}  // namespace muster
