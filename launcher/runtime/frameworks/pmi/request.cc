#include "launcher/runtime/frameworks/pmi/request.h"

#include <algorithm>

namespace muster {

std::optional<PmiRequest> ParsePmiRequest(absl::string_view line) {
  PmiRequest request;
  while (true) {
    line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
    if (line.empty()) return request;
    const size_t mark = line.find_first_of("= ");
    if (mark == 0 || mark >= line.size() || line[mark] != '=') {
      return std::nullopt;
    }
    const std::string name(line.substr(0, mark));
    line.remove_prefix(mark + 1);
    const absl::string_view value = name == "value" || name == "message"
                                        ? line
                                        : line.substr(0, line.find(' '));
    request[name] = std::string(value);
    line.remove_prefix(value.size());
  }
}

}  // namespace muster
