// The jobs that a command could refer to, and the choice among them.
#ifndef LAUNCHER_OBSERVE_STATUS_FOUND_JOBS_H_
#define LAUNCHER_OBSERVE_STATUS_FOUND_JOBS_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "launcher/observe/status/screen.h"
#include "proto/steering.pb.h"

namespace muster::remote_control {

class Connection;

struct FoundJob {
  std::string id;         // empty if its agent did not answer
  std::vector<int> pids;  // of its agents on this machine
  std::string command;    // known only through those
  std::string endpoint;
  absl::StatusOr<proto::JobView> view;  // without nodes, if `listed`
  bool listed = false;                  // by a standing master
  std::shared_ptr<Connection> connection;
};

struct FoundJobs {
  std::string place;  // "on this machine", "at head:29400"
  bool has_standing_master = false;
  std::vector<FoundJob> jobs;
};

// A command that changes a job does not guess which one is meant.
enum class Intent { kInspect, kChange };

// `id` is --job, or empty. Returns NotFound if there is no such job, and
// InvalidArgument, with a list, if the user must choose.
absl::StatusOr<const FoundJob*> ChooseJob(const FoundJobs& found,
                                          const std::string& id, Intent intent);

// Whether `muster status` shows the list when it is not told which job.
bool ShouldListJobs(const FoundJobs& found);

Lines JobList(const FoundJobs& found, const Screen& screen);

}  // namespace muster::remote_control

#endif  // LAUNCHER_OBSERVE_STATUS_FOUND_JOBS_H_
