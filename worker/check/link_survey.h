#ifndef WORKER_CHECK_LINK_SURVEY_H_
#define WORKER_CHECK_LINK_SURVEY_H_

#include <string>

#include "worker/check/report.h"

namespace muster::check {

// Measures the links between nodes, and fills in rank 0's nodes, links and link
// findings. The first rank of each node calls this. It listens on `bind`, or on
// all addresses if that is empty.
void SurveyLinks(const std::string& bind, Report& report);

}  // namespace muster::check

#endif  // WORKER_CHECK_LINK_SURVEY_H_
