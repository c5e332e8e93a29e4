#ifndef COMMON_ENVIRONMENT_H_
#define COMMON_ENVIRONMENT_H_

#include <map>
#include <optional>
#include <string>

namespace muster {

// Variables by name. Logic takes one as an argument, so tests need no setenv.
using Environment = std::map<std::string, std::string>;

Environment CurrentEnvironment();

// The value of a variable that is set and not empty.
std::optional<std::string> Lookup(const Environment& environment,
                                  const std::string& name);

}  // namespace muster

#endif  // COMMON_ENVIRONMENT_H_
