// Text files as editors save them. Pure.
#ifndef LAUNCHER_COMMANDS_PIPELINE_ENCODING_H_
#define LAUNCHER_COMMANDS_PIPELINE_ENCODING_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster::pipeline {

// Takes UTF-8 or UTF-16. The result has no byte-order mark, no NUL and only
// plain newlines. Bytes that are not UTF-8 stay, since comments may have them.
absl::StatusOr<std::string> PlainText(absl::string_view bytes);

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_ENCODING_H_
