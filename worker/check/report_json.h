#ifndef WORKER_CHECK_REPORT_JSON_H_
#define WORKER_CHECK_REPORT_JSON_H_

#include <string>

#include "worker/check/report.h"

namespace muster::check {

// The document that docs/guide/check.md describes, on one line. Pure.
std::string ReportJson(const Report& report);

}  // namespace muster::check

#endif  // WORKER_CHECK_REPORT_JSON_H_
