#include "launcher/runtime/output/log_folders.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/base/random_id.h"
#include "launcher/base/template.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

constexpr std::array<const char*, 2> kStreamNames = {"stdout", "stderr"};

// Adds eight random characters to `stem`, as Python's mkdtemp does.
absl::StatusOr<std::string> MakeUniqueFolder(const std::string& parent,
                                             const std::string& stem) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz0123456789";
  std::error_code error;
  std::string path = fs::absolute(parent, error) / stem;
  const uint64_t random = RandomId();
  for (int byte = 0; byte < 8; ++byte) {
    path += kLetters[(random >> 8 * byte) % kLetters.size()];
  }
  if (mkdir(path.c_str(), 0700) == 0) return path;
  return absl::InvalidArgumentError(absl::StrCat(
      "cannot make a folder in ", parent, ": ", ErrorText(errno),
      ". Give --log-dir, or TMPDIR, a folder that can be written."));
}

}  // namespace

bool StreamChoice::Has(uint32_t local_rank, int stream) const {
  const auto own = by_local_rank.find(local_rank);
  return ((own == by_local_rank.end() ? all : own->second) >> stream & 1) != 0;
}

bool StreamChoice::any() const {
  return all != 0 || std::ranges::any_of(by_local_rank, [](const auto& entry) {
           return entry.second != 0;
         });
}

absl::StatusOr<LogFolders> LogFolders::Create(const LogOptions& options,
                                              const std::string& job_id) {
  LogFolders folders(options);
  const std::string stem = absl::StrReplaceAll(job_id, {{"/", "_"}}) + "_";
  std::string root = options.folder;
  if (options.enabled() && root.empty() &&
      (options.redirects.any() || options.tee.any())) {
    ASSIGN_OR_RETURN(root,
                     MakeUniqueFolder(options.temporary_root, "torchelastic_"));
  }
  if (options.enabled() && !root.empty()) {
    std::error_code error;
    fs::create_directories(root, error);
    ASSIGN_OR_RETURN(folders.run_folder_, MakeUniqueFolder(root, stem));
  }

  // A job can run without a scratch folder; it then has no heartbeat file and
  // no error file.
  folders.scratch_ =
      MakeUniqueFolder(options.temporary_root, "torchelastic_").value_or("");
  return folders;
}

void LogFolders::BeginGeneration(uint32_t generation, Outputs& outputs) {
  // A cleaner of /tmp may have taken either folder.
  if (!scratch_.empty()) MakePrivateFolder(scratch_, {});
  if (run_folder_.empty()) return;
  MakePrivateFolder(run_folder_, {});
  attempt_folder_ = absl::StrCat(run_folder_, "/attempt_", generation - 1);
  std::error_code ignored;
  // A failure here is reported when there is something to write.
  fs::create_directories(attempt_folder_, ignored);
  for (int stream = 0; stream < 2; ++stream) {
    if (options_.filters[stream].empty()) continue;
    filtered_files_[stream] = std::make_shared<Destination>(absl::StrCat(
        attempt_folder_, "/filtered_", kStreamNames[stream], ".log"));
    outputs.files().Write(filtered_files_[stream], "");
  }
}

WorkerFiles LogFolders::AddWorker(const WorkerName& worker,
                                  Outputs& outputs) const {
  WorkerFiles files;
  std::string folder;
  if (!run_folder_.empty()) {
    folder = absl::StrCat(attempt_folder_, "/", worker.local_rank);
    mkdir(folder.c_str(), 0777);
    files.error_file = folder + "/error.json";
  } else if (options_.enabled() && !scratch_.empty()) {
    files.error_file =
        absl::StrCat(scratch_, "/error_", worker.local_rank, ".json");
    // The last generation's must not be taken for this worker's.
    std::error_code ignored;
    fs::remove_all(files.error_file, ignored);
  }
  if (!scratch_.empty()) {
    files.heartbeat_file =
        absl::StrCat(scratch_, "/heartbeat_", worker.local_rank);
    mknod(files.heartbeat_file.c_str(), S_IFREG | 0666, 0);
  }
  for (int stream = 0; stream < 2; ++stream) {
    Route& route = files.routes[stream];
    route = RouteFor(worker, stream, folder,
                     stream == 0 ? outputs.out() : outputs.err());
    route.backlog =
        std::make_shared<Backlog>(route.file ? route.file->name : "");
    if (route.file && route.console != nullptr) {
      route.filtered_file = filtered_files_[stream];
      route.filters = options_.filters[stream];
    }
  }
  return files;
}

Route LogFolders::RouteFor(const WorkerName& worker, int stream,
                           const std::string& folder, Console& console) const {
  const bool has_files = !folder.empty();
  const bool teed = options_.tee.Has(worker.local_rank, stream);
  const bool redirected =
      has_files && (teed || options_.redirects.Has(worker.local_rank, stream));
  const bool shown = options_.shown_local_ranks.empty() ||
                     options_.shown_local_ranks.contains(worker.local_rank);
  Route route;
  if (redirected) {
    route.file = std::make_shared<Destination>(
        absl::StrCat(folder, "/", kStreamNames[stream], ".log"));
  }
  if (shown && (teed || !redirected)) route.console = &console;
  if (options_.label || (teed && has_files)) {
    const char* standard = options_.label ? "[${hostname}:${rank}] "
                                          : "[${role_name}${local_rank}]:";
    route.prefix =
        Substitute(options_.prefix_template.value_or(standard),
                   {{"hostname", worker.host},
                    {"role_name", worker.role},
                    {"rank", absl::StrCat(worker.rank)},
                    {"local_rank", absl::StrCat(worker.local_rank)}});
  }
  return route;
}

}  // namespace muster
