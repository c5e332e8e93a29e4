#include "common/framing.h"

#include <endian.h>

#include <cstdint>
#include <cstring>

#include "absl/strings/str_format.h"

namespace muster {

std::string Frame(std::string_view payload) {
  const uint32_t length = htole32(static_cast<uint32_t>(payload.size()));
  std::string frame(reinterpret_cast<const char*>(&length), sizeof length);
  frame.append(payload);
  return frame;
}

void FrameReader::Append(std::string_view bytes) {
  buffer_.erase(0, consumed_);
  consumed_ = 0;
  buffer_.append(bytes);
}

absl::StatusOr<std::optional<std::string>> FrameReader::Next() {
  const std::string_view rest = std::string_view(buffer_).substr(consumed_);
  uint32_t length = 0;
  if (rest.size() < sizeof length) return std::nullopt;
  std::memcpy(&length, rest.data(), sizeof length);
  length = le32toh(length);
  if (length > kMaxFrameBytes) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("a message of %d bytes is above the limit of %d",
                        length, kMaxFrameBytes));
  }
  if (rest.size() - sizeof length < length) return std::nullopt;
  consumed_ += sizeof length + length;
  return std::string(rest.substr(sizeof length, length));
}

}  // namespace muster
