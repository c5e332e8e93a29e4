// JSON that stays text, so that every number and string passes through as it
// was written. Pure. All but CompactJson take what CompactJson has made.
#ifndef LAUNCHER_COMMANDS_PIPELINE_JSON_TEXT_H_
#define LAUNCHER_COMMANDS_PIPELINE_JSON_TEXT_H_

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster::pipeline {

// Checks `text`, and drops a byte-order mark and the space between tokens. An
// error's message lacks its subject, as in "is not JSON: ...".
absl::StatusOr<std::string> CompactJson(absl::string_view text, int max_depth);

// An array's keys are empty. Anything but an array or an object has no member.
void ForEachJsonMember(
    absl::string_view json,
    absl::FunctionRef<void(const std::string& key, absl::string_view value)>
        visit);

// Of a key that is repeated, the last counts.
std::optional<absl::string_view> JsonField(absl::string_view json,
                                           absl::string_view key);

// A string's content, and any other value as it is.
std::string JsonAsText(absl::string_view json);

// The same for a field; empty if there is none.
std::string JsonFieldAsText(absl::string_view json, absl::string_view key);

std::string JsonString(absl::string_view text);

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_JSON_TEXT_H_
