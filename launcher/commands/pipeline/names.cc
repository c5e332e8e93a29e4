#include "launcher/commands/pipeline/names.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "launcher/commands/pipeline/yaml_tree.h"
#include "launcher/config/suggest.h"

namespace muster::pipeline {
namespace {

constexpr size_t kMaxNameBytes = 64;
constexpr size_t kMaxListed = 12;

}  // namespace

absl::Status CheckName(const std::string& kind, const std::string& name,
                       int line) {
  const auto fits = [](unsigned char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '-' || c >= 0x80;
  };
  if (name.empty() || name.size() > kMaxNameBytes || name[0] == '-' ||
      !std::ranges::all_of(name, fits)) {
    return ErrorAtLine(
        line, absl::StrFormat("'%.80s' cannot name this %s. Use up to %d "
                              "letters, digits, _ and -, with no - first.",
                              name, kind, kMaxNameBytes));
  }
  if (name == (kind == "step" ? "final" : "local_rank")) {
    return ErrorAtLine(
        line, absl::StrFormat("the name '%s' is reserved. Rename this %s.",
                              name, kind));
  }
  return absl::OkStatus();
}

std::string Alternatives(const std::string& word,
                         const std::vector<std::string>& known) {
  if (const auto meant = Suggest(word.substr(0, kMaxNameBytes), known)) {
    return absl::StrCat("Did you mean ", *meant, "?");
  }
  const auto end = known.begin() + std::min(known.size(), kMaxListed);
  return absl::StrCat("Use one of: ", absl::StrJoin(known.begin(), end, ", "),
                      end == known.end() ? "." : ", ...");
}

}  // namespace muster::pipeline
