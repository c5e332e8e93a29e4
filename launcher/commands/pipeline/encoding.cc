#include "launcher/commands/pipeline/encoding.h"

#include <bit>
#include <cstdint>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/unicode.h"

namespace muster::pipeline {
namespace {

std::optional<std::string> FromUtf16(absl::string_view bytes,
                                     std::endian order) {
  if (bytes.size() % 2 != 0) return std::nullopt;
  std::u16string units(bytes.size() / 2, u'\0');
  bytes.copy(reinterpret_cast<char*>(units.data()), bytes.size());
  if (order != std::endian::native) {
    for (char16_t& unit : units) unit = std::rotl<uint16_t>(unit, 8);
  }
  return Utf16ToUtf8(units);
}

}  // namespace

absl::StatusOr<std::string> PlainText(absl::string_view bytes) {
  std::optional<std::string> decoded(bytes);
  const absl::string_view start = bytes.substr(0, 2);
  if (start == "\xfe\xff" || start.find('\0') == 0) {
    decoded = FromUtf16(bytes, std::endian::big);
  } else if (start == "\xff\xfe" || start.find('\0') == 1) {
    decoded = FromUtf16(bytes, std::endian::little);
  }
  if (!decoded || absl::StrContains(*decoded, '\0')) {
    return absl::InvalidArgumentError(
        "this is not text in UTF-8 or UTF-16. Save it as UTF-8.");
  }
  return absl::StrReplaceAll(absl::StripPrefix(*decoded, "\xef\xbb\xbf"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

}  // namespace muster::pipeline
