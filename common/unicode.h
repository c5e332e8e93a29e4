#ifndef COMMON_UNICODE_H_
#define COMMON_UNICODE_H_

#include <optional>
#include <string>
#include <string_view>

namespace muster {

bool IsUtf8(std::string_view text);

// Empty if a surrogate lacks its other half.
std::optional<std::string> Utf16ToUtf8(std::u16string_view text);

}  // namespace muster

#endif  // COMMON_UNICODE_H_
