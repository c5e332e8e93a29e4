#include "launcher/commands/token_command.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_format.h"
#include "common/unique_fd.h"
#include "launcher/base/files.h"
#include "launcher/runtime/security/token.h"

namespace muster {
namespace {

constexpr char kUsage[] = R"(Usage: muster token [FILE]

Makes a secret, and prints it or writes it to a new FILE that only you can read.
Give it to every node of a job, as $MUSTER_TOKEN or with --token-file.
)";

}  // namespace

absl::Status MakeToken(const std::vector<std::string>& arguments) {
  const std::string path = arguments.empty() ? "" : arguments[0];
  if (path == "--help" || path == "-h") {
    WriteFully(STDOUT_FILENO, kUsage);
    return absl::OkStatus();
  }
  if (arguments.size() > 1 || path.starts_with('-')) {
    return absl::InvalidArgumentError(
        std::string("the only argument is a file.\n") + kUsage);
  }
  const UniqueFd file(
      arguments.empty()
          ? dup(STDOUT_FILENO)
          : open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0600));
  const std::string line = NewToken() + "\n";
  if (file.valid() && WriteFully(file.get(), line) == line.size()) {
    return absl::OkStatus();
  }
  const int error = errno;
  if (file.valid()) unlink(path.c_str());
  return absl::InvalidArgumentError(absl::StrFormat(
      "cannot write a secret to %s: %s.%s", arguments.empty() ? "stdout" : path,
      ErrorText(error),
      error == EEXIST ? " Jobs may be using that one; remove it to replace it."
                      : ""));
}

}  // namespace muster
