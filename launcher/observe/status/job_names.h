// How a job's id is shown.
#ifndef LAUNCHER_OBSERVE_STATUS_JOB_NAMES_H_
#define LAUNCHER_OBSERVE_STATUS_JOB_NAMES_H_

#include <string>

namespace muster::remote_control {

// "job 7f3a1c2e", or "the job" if it has no id.
std::string JobName(const std::string& job_id);

}  // namespace muster::remote_control

#endif  // LAUNCHER_OBSERVE_STATUS_JOB_NAMES_H_
