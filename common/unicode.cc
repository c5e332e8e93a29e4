#include "common/unicode.h"

#include <algorithm>
#include <cwchar>
#include <locale>

namespace muster {
namespace {

// Uses the standard library's converter: iconv needs modules that small
// containers lack.
template <typename Wide>
const auto& Codec() {
  return std::use_facet<std::codecvt<Wide, char8_t, std::mbstate_t>>(
      std::locale::classic());
}

}  // namespace

bool IsUtf8(std::string_view text) {
  const std::u8string bytes(text.begin(), text.end());
  std::u32string decoded(bytes.size(), U'\0');
  std::mbstate_t state = {};
  const char8_t* read = nullptr;
  char32_t* written = nullptr;
  return Codec<char32_t>().in(state, bytes.data(), bytes.data() + bytes.size(),
                              read, decoded.data(),
                              decoded.data() + decoded.size(),
                              written) == std::codecvt_base::ok &&
         // Before GCC 13, it lets surrogates through.
         std::ranges::none_of(
             decoded, [](char32_t c) { return c >= 0xd800 && c <= 0xdfff; });
}

std::optional<std::string> Utf16ToUtf8(std::u16string_view text) {
  std::u8string bytes(3 * text.size(), u8'\0');
  std::mbstate_t state = {};
  const char16_t* const end = text.data() + text.size();
  const char16_t* read = nullptr;
  char8_t* written = nullptr;
  Codec<char16_t>().out(state, end - text.size(), end, read, bytes.data(),
                        bytes.data() + bytes.size(), written);
  if (read != end) return std::nullopt;
  return std::string(bytes.data(), written);
}

}  // namespace muster
