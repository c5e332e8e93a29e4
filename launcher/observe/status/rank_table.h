#ifndef LAUNCHER_OBSERVE_STATUS_RANK_TABLE_H_
#define LAUNCHER_OBSERVE_STATUS_RANK_TABLE_H_

#include <cstddef>

#include "launcher/observe/status/job_status.h"
#include "launcher/observe/status/screen.h"

namespace muster::remote_control {

// A heading, and rows that cover every rank. Ranks that are alike share a row,
// as far as is needed to stay within `max_rows`; the rarest keep theirs
// longest. Ranks that are not alike never share one, which can take 10 rows.
Lines RankTable(const JobStatus& status, size_t max_rows, const Screen& screen);

}  // namespace muster::remote_control

#endif  // LAUNCHER_OBSERVE_STATUS_RANK_TABLE_H_
