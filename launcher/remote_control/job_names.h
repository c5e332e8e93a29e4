// How a job's id is shown.
#ifndef LAUNCHER_REMOTE_CONTROL_JOB_NAMES_H_
#define LAUNCHER_REMOTE_CONTROL_JOB_NAMES_H_

#include <string>

namespace muster::remote_control {

// Whether muster made this id up, rather than the user.
bool IsGeneratedId(const std::string& job_id);
// Only the start of a generated one.
std::string ShortId(const std::string& job_id);
// "job 7f3a1c2e", or "the job" if it has no id.
std::string JobName(const std::string& job_id);

}  // namespace muster::remote_control

#endif  // LAUNCHER_REMOTE_CONTROL_JOB_NAMES_H_
