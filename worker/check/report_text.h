// A report as text. Pure.
#ifndef WORKER_CHECK_REPORT_TEXT_H_
#define WORKER_CHECK_REPORT_TEXT_H_

#include <cstddef>
#include <string>
#include <vector>

#include "worker/check/report.h"

namespace muster::check {

// One line for each bad node, link and device, without its end.
std::vector<std::string> Findings(const Report& report);

// For people. Its length does not grow with the job.
std::string ReportText(const Report& report);

// The good hosts, as --hostfile reads them, and the others in comments.
std::string HostFileText(const Report& report);

std::string FormatSize(size_t bytes);

// "1 link" or "2 links".
std::string Count(size_t count, const char* noun);

}  // namespace muster::check

#endif  // WORKER_CHECK_REPORT_TEXT_H_
