#include "launcher/remote_control/job_names.h"

namespace muster::remote_control {

bool IsGeneratedId(const std::string& job_id) {
  return job_id.size() == 36 && job_id[8] == '-' &&
         job_id.find_first_not_of("0123456789abcdef-") == std::string::npos;
}

std::string ShortId(const std::string& job_id) {
  return IsGeneratedId(job_id) ? job_id.substr(0, 8) : job_id;
}

std::string JobName(const std::string& job_id) {
  return job_id.empty() || job_id == "none" ? "the job"
                                            : "job " + ShortId(job_id);
}

}  // namespace muster::remote_control
