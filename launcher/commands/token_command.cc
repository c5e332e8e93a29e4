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

const char* Remedy(int error) {
  if (error == EEXIST)
    return " Jobs may be using that one; remove it to replace it.";
  return error == ENOENT ? " Make its folder first." : "";
}

}  // namespace

absl::Status MakeToken(const std::vector<std::string>& operands) {
  const std::string path = operands.empty() ? "" : operands[0];
  const UniqueFd file(
      operands.empty() ? dup(STDOUT_FILENO)
                       : open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0600));
  const std::string line = NewToken() + "\n";
  if (file.valid() && WriteFully(file.get(), line) == line.size()) {
    return absl::OkStatus();
  }
  const int error = errno;
  if (file.valid()) unlink(path.c_str());
  return absl::InvalidArgumentError(absl::StrFormat(
      "cannot write a secret to %s: %s.%s", operands.empty() ? "stdout" : path,
      ErrorText(error), Remedy(error)));
}

}  // namespace muster
