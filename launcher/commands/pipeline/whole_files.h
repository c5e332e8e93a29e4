// Files that are read and replaced in one piece.
#ifndef LAUNCHER_COMMANDS_PIPELINE_WHOLE_FILES_H_
#define LAUNCHER_COMMANDS_PIPELINE_WHOLE_FILES_H_

#include <sys/types.h>

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"

namespace muster::pipeline {

// Ends the name of a file that ReplaceFile has not finished.
inline constexpr char kPartSuffix[] = ".part";

// Stops soon after `max_bytes`. It may be a pipe. Returns NotFound if there is
// no such file; an error's message is the bare reason.
absl::StatusOr<std::string> ReadWholeFile(const std::string& path,
                                          size_t max_bytes);

// A reader sees the old content or the new, even after a crash, and several
// processes may do this at once. On return, the content is on the disk. The
// file is no more open than `mode`, the umask, or the file that it replaces.
absl::Status ReplaceFile(const std::string& path, const std::string& content,
                         mode_t mode = 0666);

// Removes the file. On return, the removal is on the disk.
absl::Status RemoveFile(const std::string& path);

// Puts the entries of the folder that has `path` on the disk.
absl::Status SyncFolderOf(const std::string& path);

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_WHOLE_FILES_H_
