#include "launcher/commands/pipeline/inputs.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "launcher/commands/pipeline/json_text.h"

namespace muster::pipeline {
namespace {

constexpr size_t kShownBytes = 200;

std::string Shorten(absl::string_view text) {
  return absl::StrCat(text.substr(0, kShownBytes),
                      text.size() > kShownBytes ? "..." : "");
}

// An error's message continues a sentence that begins with the name of `json`.
absl::StatusOr<absl::string_view> Descend(absl::string_view json,
                                          const std::string& part) {
  if (const auto field = JsonField(json, part)) return *field;
  int64_t size = 0;
  std::string keys;
  ForEachJsonMember(json, [&](const std::string& key, absl::string_view) {
    if (keys.size() <= kShownBytes) {
      absl::StrAppend(&keys, size == 0 ? "" : ", ", key);
    }
    ++size;
  });
  if (json[0] == '{') {
    return absl::NotFoundError(
        absl::StrFormat("has no key '%s': it %s", part,
                        size == 0 ? "is empty" : "has " + Shorten(keys)));
  }
  if (json[0] != '[') {
    return absl::NotFoundError(
        absl::StrFormat("has no part '%s': it is %s", part, Shorten(json)));
  }
  int64_t index = 0;
  if (!absl::SimpleAtoi(part, &index) || index >= size || index < -size) {
    return absl::NotFoundError(
        absl::StrFormat("has no item '%s': it is a list of %d", part, size));
  }
  if (index < 0) index += size;
  absl::string_view item;
  ForEachJsonMember(json, [&](const std::string&, absl::string_view value) {
    if (index-- == 0) item = value;
  });
  return item;
}

// `text` follows a dollar sign.
bool ConsumeLocalRank(absl::string_view& text) {
  absl::string_view rest = text;
  const bool found =
      absl::ConsumePrefix(&rest, "{local_rank}") ||
      (absl::ConsumePrefix(&rest, "local_rank") &&
       (rest.empty() || !(absl::ascii_isalnum(rest[0]) || rest[0] == '_')));
  if (found) text = rest;
  return found;
}

// `text` begins with the brace.
absl::StatusOr<std::string> ConsumeValue(absl::string_view& text,
                                         const InputValues& values) {
  const size_t end = text.find('}');
  const auto found = values.find(std::string(text.substr(1, end - 1)));
  if (end == absl::string_view::npos || found == values.end()) {
    const auto key = [](std::string* out, const auto& input) {
      out->append(input.first);
    };
    return absl::InvalidArgumentError(absl::StrFormat(
        "$%s %s. Add it to `inputs`, or write $${ for a literal ${",
        Shorten(end == absl::string_view::npos ? text
                                               : text.substr(0, end + 1)),
        values.empty() ? "is no input: the step has none"
                       : "is none of its inputs: " +
                             Shorten(absl::StrJoin(values, ", ", key))));
  }
  text.remove_prefix(end + 1);
  std::string value = JsonAsText(found->second);
  if (!absl::StrContains(value, '\0')) return value;
  return absl::InvalidArgumentError(
      absl::StrFormat("${%s} has a NUL, which no argument or variable can. "
                      "Read it from $MUSTER_INPUTS",
                      found->first));
}

enum class Use { kArgument, kVariable };

absl::StatusOr<std::string> Fill(absl::string_view text,
                                 const InputValues& values, Use use) {
  // The kernel's limit for one argument, with its closing NUL. A variable's
  // name counts too.
  constexpr size_t kMaxBytes = 128 << 10;
  const char* dollar = use == Use::kArgument ? "$$" : "$";
  std::string filled;
  size_t bytes = 0;
  const auto append = [&](absl::string_view plain) {
    filled += absl::StrReplaceAll(plain, {{"$", dollar}});
    bytes += plain.size();
  };
  while (!text.empty() && bytes < kMaxBytes) {
    if (!absl::ConsumePrefix(&text, "$")) {
      const absl::string_view plain = text.substr(0, text.find('$'));
      append(plain);
      text.remove_prefix(plain.size());
    } else if (use == Use::kArgument && ConsumeLocalRank(text)) {
      filled += "${local_rank}";
    } else if (absl::StartsWith(text, "{")) {
      ASSIGN_OR_RETURN(const std::string value, ConsumeValue(text, values));
      append(value);
    } else {
      absl::ConsumePrefix(&text, "$");
      append("$");
    }
  }
  if (bytes < kMaxBytes) return filled;
  return absl::InvalidArgumentError(
      "an argument or variable would reach 128 KiB, which Linux forbids. Read "
      "large inputs from $MUSTER_INPUTS_FILE");
}

}  // namespace

absl::StatusOr<Input> ParseInputPath(absl::string_view text) {
  const std::vector<std::string> parts = absl::StrSplit(text, '.');
  if (std::ranges::count(parts, "") > 0 ||
      text.find_first_of("[]{}$") != absl::string_view::npos) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "'%s' is not a path such as search.best.0.lr. For a key with dots or "
        "brackets, write a list, as [search, val.loss]",
        Shorten(text)));
  }
  return Input{.step = parts[0], .path = {parts.begin() + 1, parts.end()}};
}

std::string PathText(const Input& input) {
  std::string text = input.step;
  for (const std::string& part : input.path) absl::StrAppend(&text, ".", part);
  return text;
}

absl::StatusOr<std::string> FindInput(const Input& input,
                                      absl::string_view result) {
  if (result.empty()) {
    return absl::NotFoundError(
        absl::StrCat("rank 0 of step ", input.step,
                     " wrote no result to $MUSTER_RESULT_FILE"));
  }
  Input reached{.step = input.step};
  for (const std::string& part : input.path) {
    const absl::StatusOr<absl::string_view> inner = Descend(result, part);
    if (!inner.ok()) {
      return absl::NotFoundError(
          absl::StrCat(PathText(reached), " ", inner.status().message()));
    }
    result = *inner;
    reached.path.push_back(part);
  }
  return std::string(result);
}

std::string InputsJson(const InputValues& values) {
  const auto member = [](std::string* out, const auto& input) {
    absl::StrAppend(out, JsonString(input.first), ":", input.second);
  };
  return absl::StrCat("{", absl::StrJoin(values, ",", member), "}");
}

absl::StatusOr<std::string> FillArgument(absl::string_view text,
                                         const InputValues& values) {
  return Fill(text, values, Use::kArgument);
}

absl::StatusOr<std::string> FillVariable(absl::string_view text,
                                         const InputValues& values) {
  return Fill(text, values, Use::kVariable);
}

}  // namespace muster::pipeline
