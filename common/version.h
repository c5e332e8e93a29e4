#ifndef COMMON_VERSION_H_
#define COMMON_VERSION_H_

#include <cstdint>

namespace muster {

inline constexpr char kVersion[] = "0.1.0";

// Raised only when programs on the two sides of a socket can no longer work
// together. Adding a field or a message does not raise it.
inline constexpr uint32_t kProtocolVersion = 4;

}  // namespace muster

#endif  // COMMON_VERSION_H_
