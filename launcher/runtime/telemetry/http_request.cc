#include "launcher/runtime/telemetry/http_request.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace muster {
namespace {

using enum HttpStatus;

// Each stands between two spaces.
constexpr char kMethods[] =
    " ACL BIND CHECKOUT CONNECT COPY DELETE GET HEAD LINK LOCK M-SEARCH MERGE "
    "MKACTIVITY MKCALENDAR MKCOL MOVE NOTIFY OPTIONS PATCH POST PROPFIND "
    "PROPPATCH PURGE PUT REBIND REPORT SEARCH SOURCE SUBSCRIBE TRACE UNBIND "
    "UNLINK UNLOCK UNSUBSCRIBE ";

// Another protocol may wait for an answer without ever ending a line.
bool MayBeginWithMethod(absl::string_view text) {
  const size_t space = text.find(' ');
  const absl::string_view word =
      space == text.npos ? text : text.substr(0, space + 1);
  return absl::StrContains(kMethods, absl::StrCat(" ", word));
}

bool IsTarget(absl::string_view word) {
  return std::ranges::none_of(word, absl::ascii_iscntrl) &&
         (word[0] == '/' || word[0] == '*' || absl::StrContains(word, "://"));
}

bool IsVersion(absl::string_view word) {
  return absl::ConsumePrefix(&word, "HTTP/") && word.size() == 3 &&
         absl::ascii_isdigit(word[0]) && word[1] == '.' &&
         absl::ascii_isdigit(word[2]);
}

// The version may be missing, as from someone who types the line.
HttpStatus StatusForRequestLine(absl::string_view line) {
  const std::vector<absl::string_view> words =
      absl::StrSplit(line, ' ', absl::SkipEmpty());
  if (words.size() < 2 || words.size() > 3 ||
      (words[0] != "CONNECT" && !IsTarget(words[1])) ||
      (words.size() == 3 && !IsVersion(words[2]))) {
    return kBadRequest;
  }
  if (words[0] != "GET") return kNotImplemented;
  return words[1].substr(0, words[1].find('?')) == "/metrics" ? kOk : kNotFound;
}

// A name and a colon, or the continuation of a value.
bool IsHeaderLine(absl::string_view line) {
  const auto fits_text = [](char c) {
    return c == '\t' || !absl::ascii_iscntrl(c);
  };
  const auto fits_name = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(" !#$%&'*+-.^_`|~", c);
  };
  const auto name_end = std::ranges::find_if_not(line, fits_name);
  const bool has_name =
      name_end != line.begin() && name_end != line.end() && *name_end == ':';
  return (has_name || absl::ascii_isblank(line[0])) &&
         std::ranges::all_of(line, fits_text);
}

// Nullopt if the line has not ended yet.
std::optional<absl::string_view> ConsumeLine(absl::string_view& text) {
  const size_t end = text.find('\n');
  if (end == text.npos) return std::nullopt;
  const absl::string_view line = absl::StripSuffix(text.substr(0, end), "\r");
  text.remove_prefix(end + 1);
  return line;
}

std::optional<HttpStatus> StatusForHead(absl::string_view text) {
  text = absl::ClippedSubstr(text, text.find_first_not_of("\r\n"));
  if (!MayBeginWithMethod(text)) return kBadRequest;
  const std::optional<absl::string_view> first = ConsumeLine(text);
  if (!first) return std::nullopt;
  const HttpStatus status = StatusForRequestLine(*first);
  if (status == kBadRequest) return status;
  while (const std::optional<absl::string_view> line = ConsumeLine(text)) {
    if (line->empty()) return status;
    if (!IsHeaderLine(*line)) return kBadRequest;
  }
  return std::nullopt;
}

}  // namespace

std::optional<HttpStatus> StatusForRequest(absl::string_view received) {
  const std::optional<HttpStatus> status =
      StatusForHead(received.substr(0, kMaxHttpHeadBytes));
  if (!status && received.size() > kMaxHttpHeadBytes) return kBadRequest;
  return status;
}

}  // namespace muster
