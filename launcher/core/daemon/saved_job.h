#ifndef LAUNCHER_CORE_DAEMON_SAVED_JOB_H_
#define LAUNCHER_CORE_DAEMON_SAVED_JOB_H_

#include <string>

#include "proto/state.pb.h"

namespace muster {

// Parses a SavedJob as any release has stored it. False if it is malformed.
bool ParseSavedJob(const std::string& bytes, proto::SavedJob& job);

}  // namespace muster

#endif  // LAUNCHER_CORE_DAEMON_SAVED_JOB_H_
