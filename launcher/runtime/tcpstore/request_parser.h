// The requests of PyTorch's TCPStore protocol: an op code, then fields whose
// integers are in the host's byte order. Nothing gives a request's length.
#ifndef LAUNCHER_RUNTIME_TCPSTORE_REQUEST_PARSER_H_
#define LAUNCHER_RUNTIME_TCPSTORE_REQUEST_PARSER_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "launcher/runtime/tcpstore/store_limits.h"

namespace muster {

// Numbered as since PyTorch 2.2.
enum class StoreOp : uint8_t {
  kValidate,
  kSet,
  kCompareSet,
  kGet,
  kAdd,
  kCheck,
  kWait,
  kCountKeys,
  kDelete,
  kAppend,
  kMultiGet,
  kMultiSet,
  kCancelWait,
  kPing,
  kQueuePush,
  kQueuePop,
  kQueueLength,
  kListKeys,
  kBarrier,
};

struct StoreRequest {
  StoreOp op = StoreOp::kValidate;
  // Keys and values, in the order sent.
  std::vector<std::string> strings;
  // The nonce, the delta or the world size.
  int64_t number = 0;
};

// Turns one connection's bytes into requests, whichever numbering of the op
// codes its client uses. Never looks at a byte twice.
class RequestParser {
 public:
  // Both must outlive the parser.
  RequestParser(const StoreLimits& limits, MemoryBudget& budget);

  // Consumes `input`, which is all that has arrived, up to the end of a
  // request. Returns true if one is ready for Take. After an error the stream
  // is beyond repair; the message says why, and each cause has its own code.
  absl::StatusOr<bool> Parse(std::string_view& input);

  // The request no longer counts against the budget.
  StoreRequest Take();

  // Whether the peer has shown itself to be a PyTorch client.
  bool recognized() const { return recognized_; }

  // Whether the client is one that always says when it gives up a wait.
  bool cancels_waits() const { return dialect_ == Dialect::kCurrent; }

 private:
  // kOld is 1.13 or 2.1, which agree on op codes 0 to 6.
  enum class Dialect { kUnknown, kOld, k1_13, k2_1, kCurrent };
  enum class Expect { kOpCode, kMagic, kInteger, kString, kNothing };

  absl::Status OnOpCode(uint8_t code);
  absl::StatusOr<StoreOp> DecodeOld(uint8_t code);
  absl::Status OnMagic();
  absl::Status OnInteger();
  absl::Status OnLength(uint64_t length);
  absl::Status OnString(bool more_has_arrived);
  absl::Status TellDeleteFromAppend(bool more_has_arrived);
  void Begin(StoreOp op);
  void NextField();

  std::string_view Consume(std::string_view& input, size_t wanted);
  // Returns true once `integer_` holds `size` bytes.
  bool FillInteger(std::string_view& input, size_t size);

  const StoreLimits& limits_;
  Reservation memory_;
  Dialect dialect_ = Dialect::kUnknown;
  bool recognized_ = false;
  // Bytes since the end of the last request that has a reply.
  size_t unanswered_bytes_ = 0;

  StoreRequest request_;
  Expect expect_ = Expect::kOpCode;
  // The fields still to come, the current one first.
  std::string_view fields_;
  std::string_view repeated_fields_;
  size_t repeats_left_ = 0;
  std::array<char, sizeof(uint64_t)> integer_{};
  size_t integer_bytes_ = 0;
  size_t string_bytes_left_ = 0;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_TCPSTORE_REQUEST_PARSER_H_
