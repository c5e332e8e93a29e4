#ifndef LAUNCHER_CONFIG_SUGGEST_H_
#define LAUNCHER_CONFIG_SUGGEST_H_

#include <optional>
#include <string>
#include <vector>

namespace muster {

// The candidate of which `word` is most likely a misspelling, if any is close.
std::optional<std::string> Suggest(const std::string& word,
                                   const std::vector<std::string>& candidates);

}  // namespace muster

#endif  // LAUNCHER_CONFIG_SUGGEST_H_
