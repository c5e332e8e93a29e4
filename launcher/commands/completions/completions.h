// `muster completions`. The shells' scripts only pass the command line to
// muster, which answers from the tables that its parser uses. So no script can
// fall behind the program.
#ifndef LAUNCHER_COMMANDS_COMPLETIONS_COMPLETIONS_H_
#define LAUNCHER_COMMANDS_COMPLETIONS_COMPLETIONS_H_

#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace muster::remote_control {

absl::StatusOr<std::string> CompletionScript(const std::string& shell);

// Installed scripts call `muster completions --complete WORD...`, so this flag
// and the form of its answer must stay as they are.
inline constexpr char kCompleteFlag[] = "--complete";

// `words` follow the program's name, and the last is the one to complete. The
// answer's first line is "files", "folders" or "words". Each further line is a
// word, a tab and its description. For --flag=VALUE, the words are values.
std::string Complete(std::span<const std::string> words);

}  // namespace muster::remote_control

#endif  // LAUNCHER_COMMANDS_COMPLETIONS_COMPLETIONS_H_
