#include "launcher/base/template.h"

#include "absl/strings/ascii.h"

namespace muster {

std::string Substitute(std::string_view text,
                       const std::map<std::string, std::string>& values) {
  std::string result;
  for (size_t dollar = text.find('$'); dollar != std::string_view::npos;
       dollar = text.find('$')) {
    result.append(text.substr(0, dollar));
    text.remove_prefix(dollar + 1);
    const size_t brace = text.starts_with('{') ? 1 : 0;
    size_t end = brace;
    while (end < text.size() &&
           (absl::ascii_isalnum(text[end]) || text[end] == '_')) {
      ++end;
    }
    const auto value =
        values.find(std::string(text.substr(brace, end - brace)));
    if (value != values.end() &&
        (brace == 0 || text.substr(end).starts_with('}'))) {
      result.append(value->second);
      text.remove_prefix(end + brace);
    } else {
      result.push_back('$');
      if (text.starts_with('$')) text.remove_prefix(1);
    }
  }
  return result.append(text);
}

}  // namespace muster
