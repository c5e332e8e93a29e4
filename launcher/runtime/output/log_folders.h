// Where a node keeps its workers' files, and where their output goes.
//
//   <log dir>/<job id>_<random>/attempt_<generation - 1>/<local rank>/
//       stdout.log  stderr.log  error.json
//   <TMPDIR>/torchelastic_<random>/heartbeat_<local rank>
//
// A job without logs gets only the second folder, with error_<local rank>.json
// in it too: a disk can take longer over a folder than a worker takes to start.
#ifndef LAUNCHER_RUNTIME_OUTPUT_LOG_FOLDERS_H_
#define LAUNCHER_RUNTIME_OUTPUT_LOG_FOLDERS_H_

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "launcher/runtime/output/console.h"
#include "launcher/runtime/output/relay.h"

namespace muster {

// torchrun's 1 for stdout and 2 for stderr, for all or by local rank.
struct StreamChoice {
  bool Has(uint32_t local_rank, int stream) const;
  bool any() const;

  int all = 0;
  std::map<uint32_t, int> by_local_rank;
};

struct LogOptions {
  bool enabled() const { return folder != "/dev/null"; }

  std::string folder;  // empty for a temporary one
  std::string temporary_root;
  StreamChoice redirects;
  StreamChoice tee;
  std::set<uint32_t> shown_local_ranks;             // empty for all
  std::array<std::vector<std::string>, 2> filters;  // stdout, stderr
  std::optional<std::string> prefix_template;
  bool label = false;
};

struct WorkerName {
  std::string host;
  std::string role;
  uint32_t rank = 0;
  uint32_t local_rank = 0;
};

struct WorkerFiles {
  std::array<Route, 2> routes;  // stdout, stderr
  std::string error_file;       // empty if there is no folder for it
  std::string heartbeat_file;
};

class LogFolders {
 public:
  // Fails if a folder that the user asked for cannot be made.
  static absl::StatusOr<LogFolders> Create(const LogOptions& options,
                                           const std::string& job_id);

  // To be removed at the end. Empty if no temporary folder can be made.
  const std::string& scratch() const { return scratch_; }

  // Empty if the job keeps no logs.
  const std::string& run_folder() const { return run_folder_; }

  void BeginGeneration(uint32_t generation, Outputs& outputs);
  WorkerFiles AddWorker(const WorkerName& worker, Outputs& outputs) const;

 private:
  explicit LogFolders(LogOptions options) : options_(std::move(options)) {}

  Route RouteFor(const WorkerName& worker, int stream,
                 const std::string& folder, Console& console) const;

  LogOptions options_;
  std::string scratch_;
  std::string run_folder_;
  std::string attempt_folder_;
  std::array<std::shared_ptr<Destination>, 2> filtered_files_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_OUTPUT_LOG_FOLDERS_H_
