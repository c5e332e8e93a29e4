#include "launcher/runtime/probe/call_report.h"

#include <gtest/gtest.h>

#include <string>

#include "absl/strings/str_replace.h"

namespace muster {
namespace {

TEST(CallReportTest, CountsAndRanksMustBeWholeAndNotNegative) {
  const std::string report =
      R"({"ticket":"0","source":"probe","steps":11,)"
      R"("groups":[{"name":"w","ranks":[0,12,1],"begun":13}],)"
      R"("calls":[{"group":"w","number":14,"elements":15}],)"
      R"("peer":{"operation":"send","rank":16}})";
  EXPECT_TRUE(ParseCallReport(report));
  for (const char* number : {"11", "12", "13", "14", "15", "16"}) {
    for (const char* wrong : {"1e80", "0.5", "-1"}) {
      const std::string line = absl::StrReplaceAll(report, {{number, wrong}});
      EXPECT_FALSE(ParseCallReport(line)) << line;
    }
  }
}

}  // namespace
}  // namespace muster
