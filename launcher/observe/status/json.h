// What --json prints: each is one line. docs/guide/job-control.md has the
// format.
#ifndef LAUNCHER_OBSERVE_STATUS_JSON_H_
#define LAUNCHER_OBSERVE_STATUS_JSON_H_

#include <cstdint>
#include <string>
#include <vector>

#include "launcher/observe/status/found_jobs.h"
#include "launcher/observe/status/job_status.h"
#include "launcher/observe/status/log_lines.h"
#include "launcher/observe/status/stack_groups.h"

namespace muster::remote_control {

std::string StatusJson(const JobStatus& status);

std::string JobListJson(const FoundJobs& found);

std::string VerdictLineJson(const proto::Verdict& verdict);

std::string StacksJson(const proto::JobView& job,
                       const std::vector<StackGroup>& groups,
                       const std::vector<uint32_t>& unanswered_ranks);

std::string LogJson(const LogSource& source, const std::string& host,
                    uint64_t skipped, const std::string& text);

}  // namespace muster::remote_control

#endif  // LAUNCHER_OBSERVE_STATUS_JSON_H_
