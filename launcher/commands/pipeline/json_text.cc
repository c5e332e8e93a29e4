#include "launcher/commands/pipeline/json_text.h"

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace muster::pipeline {
namespace {

// The parser refuses a number that its floating-point type cannot come near.
using Json = nlohmann::basic_json<std::map, std::vector, std::string, bool,
                                  int64_t, uint64_t, long double>;

class Checker : public nlohmann::json_sax<Json> {
 public:
  Checker(absl::string_view text, int max_depth)
      : text_(text), max_depth_(max_depth) {}

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(int64_t /*value*/) override { return true; }
  bool number_unsigned(uint64_t /*value*/) override { return true; }
  bool number_float(long double /*value*/,
                    const std::string& /*text*/) override {
    return true;
  }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool key(std::string& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override { return Enter(); }
  bool start_array(size_t /*size*/) override { return Enter(); }
  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& error) override {
    // The parser's message quotes what it last read, which may be megabytes.
    std::string what = error.what();
    what = what.substr(0, std::min<size_t>(what.find("; last read"), 300));
    const absl::string_view rest =
        text_.substr(std::min(position - 1, text_.size()));
    const bool not_finite =
        absl::StartsWith(rest, "NaN") || absl::StartsWith(rest, "Infinity");
    problem_ = absl::StrCat(
        "is not JSON: ", what.substr(what.find("] ") + 2),
        not_finite ? ". JSON has no NaN or Infinity: write null" : "");
    return false;
  }

  const std::string& problem() const { return problem_; }

 private:
  bool Enter() {
    if (++depth_ <= max_depth_) return true;
    problem_ = absl::StrCat("is nested more than ", max_depth_, " deep");
    return false;
  }

  const absl::string_view text_;
  const int max_depth_;
  int depth_ = 0;
  std::string problem_;
};

// The place after the string that opens at `at`.
size_t SkipString(absl::string_view json, size_t at) {
  for (++at; json[at] != '"'; ++at) {
    if (json[at] == '\\') ++at;
  }
  return at + 1;
}

// The place of the comma or bracket that follows the member at `at`.
size_t SkipMember(absl::string_view json, size_t at) {
  for (int depth = 0;;) {
    const char c = json[at];
    const bool closes = c == ']' || c == '}';
    if (depth == 0 && (closes || c == ',')) return at;
    if (c == '[' || c == '{') ++depth;
    if (closes) --depth;
    at = c == '"' ? SkipString(json, at) : at + 1;
  }
}

}  // namespace

absl::StatusOr<std::string> CompactJson(absl::string_view text, int max_depth) {
  absl::ConsumePrefix(&text, "\xef\xbb\xbf");
  // The parser would take a NUL for the end, and skip a second byte-order mark.
  if (absl::StrContains(text, '\0') || absl::StartsWith(text, "\xef")) {
    return absl::InvalidArgumentError("is not JSON in UTF-8");
  }
  Checker checker(text, max_depth);
  if (!Json::sax_parse(text.begin(), text.end(), &checker)) {
    return absl::InvalidArgumentError(checker.problem());
  }
  std::string compact;
  for (size_t at = 0; at < text.size();) {
    const size_t end = text[at] == '"' ? SkipString(text, at) : at + 1;
    if (!absl::ascii_isspace(text[at])) compact.append(&text[at], end - at);
    at = end;
  }
  return compact;
}

void ForEachJsonMember(
    absl::string_view json,
    absl::FunctionRef<void(const std::string& key, absl::string_view value)>
        visit) {
  const bool is_object = absl::StartsWith(json, "{");
  if (!is_object && !absl::StartsWith(json, "[")) return;
  for (size_t at = 1; at + 1 < json.size();) {
    std::string key;
    if (is_object) {
      const size_t colon = SkipString(json, at);
      key = JsonAsText(json.substr(at, colon - at));
      at = colon + 1;
    }
    const size_t end = SkipMember(json, at);
    visit(key, json.substr(at, end - at));
    at = end + 1;
  }
}

std::optional<absl::string_view> JsonField(absl::string_view json,
                                           absl::string_view key) {
  std::optional<absl::string_view> found;
  if (!absl::StartsWith(json, "{")) return found;
  ForEachJsonMember(json,
                    [&](const std::string& name, absl::string_view value) {
                      if (name == key) found = value;
                    });
  return found;
}

std::string JsonAsText(absl::string_view json) {
  if (!absl::StartsWith(json, "\"")) return std::string(json);
  if (!absl::StrContains(json, '\\')) {
    return std::string(json.substr(1, json.size() - 2));
  }
  return Json::parse(json.begin(), json.end()).get<std::string>();
}

std::string JsonFieldAsText(absl::string_view json, absl::string_view key) {
  return JsonAsText(JsonField(json, key).value_or(""));
}

std::string JsonString(absl::string_view text) {
  return Json(std::string(text))
      .dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace muster::pipeline
