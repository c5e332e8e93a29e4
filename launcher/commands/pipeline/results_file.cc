#include "launcher/commands/pipeline/results_file.h"

#include <fcntl.h>

#include <cerrno>
#include <filesystem>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "common/unique_fd.h"
#include "launcher/base/files.h"
#include "launcher/commands/pipeline/whole_files.h"
#include "launcher/core/job_rules.h"

namespace muster::pipeline {
namespace {

namespace fs = std::filesystem;

// These paths name an open descriptor, which must be used as it is. Opening its
// file again would give a second offset, and the next writer would overwrite
// the results.
std::optional<int> DescriptorNamedBy(absl::string_view path) {
  if (path == "/dev/stdout") return STDOUT_FILENO;
  if (path == "/dev/stderr") return STDERR_FILENO;
  int fd = 0;
  const bool has_number = absl::ConsumePrefix(&path, "/dev/fd/") ||
                          absl::ConsumePrefix(&path, "/proc/self/fd/");
  if (has_number && absl::SimpleAtoi(path, &fd)) return fd;
  return std::nullopt;
}

}  // namespace

ResultsFile::ResultsFile(const std::string& path, Driver& driver)
    : path_(path), driver_(driver) {
  std::error_code error;
  is_stream_ = fs::is_other(path, error) || DescriptorNamedBy(path);
  if (!is_stream_ && fs::is_symlink(path, error)) {
    const fs::path target =
        fs::path(path).parent_path() / fs::read_symlink(path, error);
    path_ = fs::exists(target, error) ? fs::canonical(target, error) : target;
  }
  found_at_ = ChangedAt(path_);
}

absl::Status ResultsFile::Begin(const Progress& progress) {
  if (path_.empty()) return absl::OkStatus();
  if (!is_stream_) {
    RETURN_IF_ERROR(ReplaceFile(path_, progress.ResultsJson(std::nullopt)));
  }
  begun_ = true;
  return absl::OkStatus();
}

absl::Status ResultsFile::End(const Progress& progress, int exit_status) {
  const bool is_anothers = exit_status == 0 || exit_status == kExitUsage ||
                           ChangedAt(path_) != found_at_;
  if (path_.empty() || (!begun_ && is_anothers)) return absl::OkStatus();
  const std::optional<int> earlier = std::exchange(ended_with_, exit_status);
  if (earlier == exit_status || (earlier && is_stream_)) {
    return absl::OkStatus();
  }
  const std::string text = progress.ResultsJson(exit_status);
  if (!is_stream_) return ReplaceFile(path_, text);
  const std::optional<int> given = DescriptorNamedBy(path_);
  const UniqueFd stream(
      given ? fcntl(*given, F_DUPFD_CLOEXEC, 0)
            : open(path_.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
  const int error = stream.valid() ? driver_.Write(stream.get(), text) : errno;
  if (error == 0) return absl::OkStatus();
  if (error == ETIMEDOUT) {
    driver_.NoteLostOutput();
    driver_.Say(absl::StrCat("warning: cannot write all of ", path_,
                             ": its reader has stopped"));
    return absl::OkStatus();
  }
  return absl::UnavailableError(
      absl::StrCat("cannot write ", path_, ": ", ErrorText(error)));
}

}  // namespace muster::pipeline
