#ifndef LAUNCHER_BASE_TEMPLATE_H_
#define LAUNCHER_BASE_TEMPLATE_H_

#include <map>
#include <string>
#include <string_view>

namespace muster {

// As Python's Template.safe_substitute: replaces $name and ${name}, makes "$$"
// a "$", and leaves unknown names as they are.
std::string Substitute(std::string_view text,
                       const std::map<std::string, std::string>& values);

}  // namespace muster

#endif  // LAUNCHER_BASE_TEMPLATE_H_
