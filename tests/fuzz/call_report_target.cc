// A worker's reports of its calls, and all that the agent and the master make
// of them.
#include "absl/strings/str_split.h"
#include "launcher/core/diagnosis/diagnosis_text.h"
#include "launcher/core/diagnosis/job_calls.h"
#include "launcher/core/diagnosis/local_calls.h"
#include "launcher/core/rank_list.h"
#include "launcher/runtime/probe/call_report.h"
#include "tests/fuzz/targets.h"

namespace muster::fuzz {
namespace {

constexpr uint32_t kRanks = 4;

bool CallReports(const std::string& input) {
  proto::Start start;
  start.set_world_size(kRanks);
  LocalCalls calls(start, kRanks);
  absl::Time now = absl::UnixEpoch();
  for (const std::string& line :
       std::vector<std::string>(absl::StrSplit(input, '\n'))) {
    const std::optional<CallReport> report = ParseCallReport(line);
    if (!report || report->local_rank >= kRanks) return false;
    calls.OnSample(report->local_rank, report->sample, now += absl::Seconds(1));
    calls.IsBlockedBy(report->local_rank, {0}, absl::UnixEpoch());
  }
  Alarm alarm;
  const std::string host = "n1";
  for (const proto::CallSummary& summary :
       {calls.Summarize(now, alarm).value_or(proto::CallSummary()),
        calls.LastCalls()}) {
    Require(proto::CallSummary().ParseFromString(summary.SerializeAsString()),
            "a summary can be sent");
    JobCalls job(kRanks);
    job.AddNode(host, 0, kRanks, summary);
    FindSlowRanks(job, {});
    const proto::Diagnosis found = FindWait(job, absl::Seconds(1)).diagnosis;
    Require(
        found.kind() == proto::Diagnosis::NONE || !DiagnosisText(found).empty(),
        "a diagnosis has a text");
    for (const uint32_t rank : RanksIn(found.culprits().ranks()))
      Require(rank < kRanks, "a culprit is in the job");
  }
  return true;
}

std::string Report(const char* rank, const char* rest) {
  return std::string(R"({"source":"probe","still":2,"blocked":2,"ticket":")") +
         rank + R"(","groups":[{"name":"w","ranks":[0,4,1],"begun":7}],)" +
         rest + "}";
}

}  // namespace

Target CallReportTarget() {
  const char* call =
      R"("calls":[{"group":"w","number":7,"operation":"all_reduce",)"
      R"("shape":"[4]","elements":4,"type":"float32"}])";
  return {"call_reports",
          CallReports,
          {Report("0", call) + "\n" + Report("1", call),
           Report("0", R"("peer":{"operation":"send","rank":1},"stack":"f")") +
               "\n" + Report("1", call) + "\n" +
               Report("2", R"("unsure":true,"steps":9,"waited":3.5)")}};
}

}  // namespace muster::fuzz
