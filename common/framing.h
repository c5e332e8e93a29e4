// Messages on a byte stream: a 4-byte little-endian length, then that many
// bytes.
#ifndef COMMON_FRAMING_H_
#define COMMON_FRAMING_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace muster {

inline constexpr size_t kMaxFrameBytes = size_t{16} << 20;

std::string Frame(std::string_view payload);

// Reassembles frames from bytes that arrive in pieces of any size.
class FrameReader {
 public:
  void Append(std::string_view bytes);

  // The next payload, or nullopt until all of it has arrived. Returns
  // ResourceExhausted for a length above kMaxFrameBytes; the stream is then
  // beyond repair.
  absl::StatusOr<std::optional<std::string>> Next();

 private:
  std::string buffer_;
  size_t consumed_ = 0;
};

}  // namespace muster

#endif  // COMMON_FRAMING_H_
