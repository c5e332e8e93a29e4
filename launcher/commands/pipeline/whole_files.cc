#include "launcher/commands/pipeline/whole_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "common/unique_fd.h"
#include "launcher/base/files.h"
#include "launcher/base/random_id.h"

namespace muster::pipeline {
namespace {

absl::Status Cannot(const char* verb, const std::string& path) {
  return absl::UnavailableError(
      absl::StrCat("cannot ", verb, " ", path, ": ", ErrorText(errno)));
}

}  // namespace

absl::StatusOr<std::string> ReadWholeFile(const std::string& path,
                                          size_t max_bytes) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string content;
  std::array<char, 65536> buffer;  // NOLINT: read() fills it
  ssize_t size = file.valid() ? 1 : -1;
  while (size > 0 && content.size() <= max_bytes) {
    size = read(file.get(), buffer.data(), buffer.size());
    if (size > 0) content.append(buffer.data(), size);
  }
  if (size >= 0) return content;
  return errno == ENOENT ? absl::NotFoundError(ErrorText(errno))
                         : absl::UnavailableError(ErrorText(errno));
}

absl::Status ReplaceFile(const std::string& path, const std::string& content,
                         mode_t mode) {
  struct stat old{};
  if (stat(path.c_str(), &old) == 0) mode &= old.st_mode | S_IRWXU;
  const std::string part =
      absl::StrCat(path, ".", absl::Hex(RandomId()), kPartSuffix);
  const UniqueFd file(
      open(part.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (file.valid() && WriteFully(file.get(), content) == content.size() &&
      fsync(file.get()) == 0 && std::rename(part.c_str(), path.c_str()) == 0) {
    return SyncFolderOf(path);
  }
  absl::Status failure = Cannot("write", path);
  unlink(part.c_str());
  return failure;
}

absl::Status RemoveFile(const std::string& path) {
  if (unlink(path.c_str()) == 0) return SyncFolderOf(path);
  return errno == ENOENT ? absl::OkStatus() : Cannot("remove", path);
}

absl::Status SyncFolderOf(const std::string& path) {
  const std::string folder = std::filesystem::path(path).parent_path() / ".";
  const UniqueFd fd(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  // Some file systems cannot sync a folder, and some folders cannot be opened.
  if (!fd.valid() || fsync(fd.get()) == 0 || errno == EINVAL) {
    return absl::OkStatus();
  }
  return Cannot("write", path);
}

}  // namespace muster::pipeline
