#include "worker/check/report.h"

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "worker/check/report_text.h"

namespace muster::check {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Nodes n0, n1, ... with a GPU each, and links to the next `partners` nodes.
Report Healthy(size_t nodes, size_t partners) {
  Report report = {.on_gpus = true, .trials = {{"barrier", "master"}}};
  for (size_t i = 0; i < nodes; ++i) {
    const std::string host = absl::StrCat("n", i);
    report.nodes.push_back({.host = host, .name = host, .workers = 1});
    report.devices.push_back({.node = i,
                              .name = "GPU 0",
                              .model = "A",
                              .operations_per_second = 50e12});
    for (size_t to = i + 1; to < nodes && to <= i + partners; ++to) {
      report.links.push_back(
          {i, to, {.bytes_per_second_out = 2e9, .bytes_per_second_in = 2e9}});
    }
  }
  return report;
}

Report Judged(Report report) {
  report.link_findings = FindBadLinks(report.links, report.nodes.size());
  report.device_findings = FindBadDevices(report.devices, report.on_gpus);
  return report;
}

TEST(ReportTest, ADeviceIsSlowOnlyBesideItsOwnModel) {
  Report report = Healthy(4, 3);
  report.devices[1].operations_per_second = 44e12;
  report.devices[2].operations_per_second = 20e12;
  report.devices[3].operations_per_second = 5e12;
  report.devices[3].model = "B";
  EXPECT_THAT(Findings(Judged(report)),
              ElementsAre("Bad GPU 0 on n2 (rank 2): 20 TFLOP/s, where the "
                          "median is 44 TFLOP/s."));
  report.on_gpus = false;
  EXPECT_TRUE(Judged(report).Passed());
}

TEST(ReportTest, OneHostGoesForAllItsBadLinks) {
  Report report = Healthy(6, 5);
  report.links[0].figures.problem = report.links[1].figures.problem = "dead";
  EXPECT_EQ(HostFileText(Judged(report)),
            "# n0: its link with n1 is bad\n"
            "n1 slots=1\nn2 slots=1\nn3 slots=1\nn4 slots=1\nn5 slots=1\n");
}

TEST(ReportTest, ABadDeviceDecidesWhichEndGoes) {
  Report report = Healthy(2, 1);
  report.links[0].figures.problem = "dead";
  report.devices[0].correct = false;
  EXPECT_EQ(HostFileText(Judged(report)),
            "# n0: its GPU 0 is bad\nn1 slots=1\n");
}

TEST(ReportTest, NodesOfOneHostShareALine) {
  Report report = Healthy(2, 1);
  report.nodes[1].host = "n0";
  EXPECT_EQ(HostFileText(Judged(report)), "n0 slots=2\n");
}

TEST(ReportTest, AWrongCollectiveWithNoCulpritClearsNoHost) {
  Report report = Healthy(1, 0);
  report.trials[0].correct = false;
  EXPECT_EQ(HostFileText(Judged(report)), "# n0: a collective was wrong\n");
}

TEST(ReportTest, TheTextOfALargeJobStaysShort) {
  Report report = Healthy(2000, 7);
  for (MeasuredLink& link : report.links) {
    if (link.from % 20 == 0 || link.to % 20 == 0) link.figures.problem = "dead";
  }
  const std::string text = ReportText(Judged(report));
  EXPECT_THAT(text, HasSubstr("a sample of the 1999000, between 2000 nodes"));
  EXPECT_THAT(text, HasSubstr("And 80 more, which --json shows."));
  EXPECT_THAT(text, HasSubstr("using GPUs: 100 bad nodes."));
  EXPECT_LT(text.size(), 4000);
}

}  // namespace
}  // namespace muster::check
