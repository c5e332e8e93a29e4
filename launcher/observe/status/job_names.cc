#include "launcher/observe/status/job_names.h"

#include "launcher/base/wording.h"

namespace muster::remote_control {

std::string JobName(const std::string& job_id) {
  return job_id.empty() || job_id == "none" ? "the job"
                                            : "job " + ShortJobId(job_id);
}

}  // namespace muster::remote_control
