#include "launcher/schedulers/ssh/host_file.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/bootstrap.h"
#include "common/host_list.h"
#include "common/status_macros.h"

namespace muster {
namespace {

// A larger number after HOST: is probably meant as a port.
constexpr int kMaxSlots = 1024;

// Space around a comma or an equals sign does not end a word.
std::vector<std::string> Words(absl::string_view line) {
  const std::vector<absl::string_view> pieces =
      absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
  const std::string joined =
      absl::StrReplaceAll(absl::StrJoin(pieces, " "), {{" , ", ","},
                                                       {" ,", ","},
                                                       {", ", ","},
                                                       {" = ", "="},
                                                       {" =", "="},
                                                       {"= ", "="}});
  return absl::StrSplit(joined, ' ', absl::SkipEmpty());
}

bool IsLogin(const std::string& login) {
  const std::string host = login.substr(login.rfind('@') + 1);
  // ssh would take a leading dash for an option.
  return !login.starts_with('-') && !host.starts_with('-') &&
         !std::ranges::all_of(host, absl::ascii_isdigit) &&
         std::ranges::all_of(login, [](char c) {
           return absl::ascii_isalnum(c) || absl::StrContains("-_.:@%", c);
         });
}

absl::StatusOr<std::optional<int>> ReadSlots(
    const std::vector<std::string>& words) {
  std::optional<int> slots;
  for (size_t i = 1; i < words.size(); ++i) {
    const std::pair<std::string, std::string> pair =
        absl::StrSplit(words[i], absl::MaxSplits('=', 1));
    const std::string key = absl::AsciiStrToLower(pair.first);
    if (key == "slots" || key == "cpu" || key == "count") {
      ASSIGN_OR_RETURN(slots, ParseInt(key, pair.second, 1, kMaxSlots));
    } else if (key != "max_slots" && key != "max-slots") {
      return absl::InvalidArgumentError(absl::StrFormat(
          "'%s' is not slots=N. Put commas or lines between hosts, and ssh's "
          "settings in ~/.ssh/config.",
          words[i]));
    }
  }
  return slots;
}

absl::StatusOr<std::vector<RemoteHost>> ParseLine(absl::string_view line) {
  const std::vector<std::string> words = Words(line.substr(0, line.find('#')));
  std::vector<RemoteHost> hosts;
  if (words.empty()) return hosts;
  ASSIGN_OR_RETURN(const std::optional<int> slots, ReadSlots(words));
  ASSIGN_OR_RETURN(const std::vector<std::string> entries,
                   ExpandHosts(words[0]));
  for (const std::string& entry : entries) {
    RemoteHost& host = hosts.emplace_back(entry, slots);
    // With more colons it is an IPv6 address.
    if (std::ranges::count(entry, ':') == 1 && !slots) {
      host.login = entry.substr(0, entry.find(':'));
      const absl::StatusOr<int> count =
          ParseInt("the number of workers after the colon",
                   entry.substr(entry.find(':') + 1), 1, kMaxSlots);
      if (!count.ok()) {
        return absl::InvalidArgumentError(absl::StrCat(
            count.status().message(), " A port belongs in ~/.ssh/config."));
      }
      host.slots = *count;
    }
    if (!IsLogin(host.login) || std::ranges::count(host.login, ':') == 1) {
      return absl::InvalidArgumentError(
          absl::StrFormat("'%s' is not HOST, USER@HOST or HOST:SLOTS.", entry));
    }
  }
  return hosts;
}

}  // namespace

absl::StatusOr<std::vector<RemoteHost>> ParseHosts(const std::string& text,
                                                   const std::string& source) {
  if (absl::StrContains(text, '\0')) {
    return absl::InvalidArgumentError(
        source + " is UTF-16, or no text at all. Save it as UTF-8.");
  }
  const std::vector<std::string> lines = absl::StrSplit(
      absl::StrReplaceAll(text, {{"\xef\xbb\xbf", ""},  // a byte order mark
                                 {"\xc2\xa0", " "},     // a no-break space
                                 {"\r\n", "\n"},
                                 {"\r", "\n"}}),
      '\n');
  std::vector<RemoteHost> hosts;
  std::map<std::string, size_t> positions;
  for (size_t i = 0; i < lines.size(); ++i) {
    const absl::StatusOr<std::vector<RemoteHost>> found = ParseLine(lines[i]);
    if (!found.ok()) {
      return absl::InvalidArgumentError(absl::StrCat(
          source, lines.size() > 1 ? absl::StrCat(", line ", i + 1) : "", ": ",
          found.status().message()));
    }
    for (const RemoteHost& host : *found) {
      const auto [position, is_new] = positions.try_emplace(
          absl::AsciiStrToLower(host.login), hosts.size());
      if (is_new) {
        hosts.push_back(host);
      } else {
        std::optional<int>& slots = hosts[position->second].slots;
        slots = slots.value_or(1) + host.slots.value_or(1);
      }
    }
  }
  if (!hosts.empty()) return hosts;
  return absl::InvalidArgumentError(source + " names no host.");
}

}  // namespace muster
