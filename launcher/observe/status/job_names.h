// How a job's id is shown.
#ifndef LAUNCHER_OBSERVE_STATUS_JOB_NAMES_H_
#define LAUNCHER_OBSERVE_STATUS_JOB_NAMES_H_

#include <string>

#include "launcher/base/wording.h"

namespace muster::remote_control {

// "job 7f3a1c2e", or "the job" if it has no id.
inline std::string JobName(const std::string& job_id) {
  return job_id.empty() || job_id == "none" ? "the job"
                                            : "job " + ShortJobId(job_id);
}

}  // namespace muster::remote_control

#endif  // LAUNCHER_OBSERVE_STATUS_JOB_NAMES_H_
