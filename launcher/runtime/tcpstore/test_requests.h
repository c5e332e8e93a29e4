// Spells requests and replies as the bytes on the wire.
#ifndef LAUNCHER_RUNTIME_TCPSTORE_TEST_REQUESTS_H_
#define LAUNCHER_RUNTIME_TCPSTORE_TEST_REQUESTS_H_

#include <cstdint>
#include <string>

#include "launcher/runtime/tcpstore/request_parser.h"

namespace muster {

inline std::string Encode(StoreOp op) { return {static_cast<char>(op)}; }

inline std::string Encode(int64_t number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

inline std::string Encode(const std::string& text) {
  return Encode(std::ssize(text)) + text;
}

// Integers take 8 bytes, and strings get their length.
template <typename... Fields>
std::string Wire(const Fields&... fields) {
  return (Encode(fields) + ...);
}

// An op code in the numbering of PyTorch 2.1 and earlier.
inline StoreOp OldOp(int code) { return static_cast<StoreOp>(code); }

inline const std::string kGreeting("\0\xce\xf7\x85\x3c", 5);
inline const std::string kPingRequest = "\x0dping";
inline const std::string kPong = "ping";
inline const std::string kOver(1, '\0');
inline const std::string kCancelled(1, '\1');

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_TCPSTORE_TEST_REQUESTS_H_
