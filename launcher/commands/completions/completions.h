// What muster answers to a shell's completion script.
#ifndef LAUNCHER_COMMANDS_COMPLETIONS_COMPLETIONS_H_
#define LAUNCHER_COMMANDS_COMPLETIONS_COMPLETIONS_H_

#include <span>
#include <string>

namespace muster::remote_control {

// Installed scripts call `muster completions --complete WORD...`, so this flag
// and the form of its answer must stay as they are.
inline constexpr char kCompleteFlag[] = "--complete";

// `words` follow the program's name, and the last is the one to complete. The
// answer's first line is "files", "folders" or "words". Each further line is a
// word, a tab and its description. For --flag=VALUE, the words are values.
std::string Complete(std::span<const std::string> words);

}  // namespace muster::remote_control

#endif  // LAUNCHER_COMMANDS_COMPLETIONS_COMPLETIONS_H_
