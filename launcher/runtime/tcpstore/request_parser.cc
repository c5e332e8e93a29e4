#include "launcher/runtime/tcpstore/request_parser.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"

namespace muster {
namespace {

constexpr uint32_t kMagic = 0x3C85F7CE;

// TCP does not cut a write below this size into segments.
constexpr size_t kSmallestSegmentBytes = 536;

// What a string costs beside its bytes, in a vector that doubles.
constexpr size_t kStringOverhead = 2 * sizeof(std::string);

struct Layout {
  // k: key. v: value. 4, 8: an integer of that many bytes. *: a count, then the
  // remaining fields that many times.
  std::string_view fields;
  bool has_reply;
};

constexpr Layout kLayouts[] = {
    {"4", false},    // kValidate
    {"kv", false},   // kSet
    {"kvv", true},   // kCompareSet
    {"k", true},     // kGet
    {"k8", true},    // kAdd
    {"*k", true},    // kCheck
    {"*k", true},    // kWait
    {"", true},      // kCountKeys
    {"k", true},     // kDelete
    {"kv", false},   // kAppend
    {"*k", true},    // kMultiGet
    {"*kv", false},  // kMultiSet
    {"", true},      // kCancelWait
    {"4", true},     // kPing
    {"kv", false},   // kQueuePush
    {"k", true},     // kQueuePop
    {"k", true},     // kQueueLength
    {"", true},      // kListKeys
    {"k8", true},    // kBarrier
};
static_assert(std::size(kLayouts) ==
              static_cast<size_t>(StoreOp::kBarrier) + 1);

const Layout& LayoutOf(StoreOp op) { return kLayouts[static_cast<size_t>(op)]; }

template <typename Integer>
Integer Load(const char* bytes) {
  Integer value = 0;
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

absl::Status Unsupported(const std::string& what) {
  return absl::UnimplementedError(absl::StrFormat(
      "%s; use --store=worker, so that PyTorch serves its own store", what));
}

absl::Status UnknownOpCode(uint8_t code) {
  return Unsupported(absl::StrFormat("muster does not know op code %d", code));
}

absl::Status NotPyTorch() {
  return absl::InvalidArgumentError("its peer is not a PyTorch client");
}

}  // namespace

RequestParser::RequestParser(const StoreLimits& limits, MemoryBudget& budget)
    : limits_(limits), memory_(budget, Reservation::kTransitAllowance) {}

absl::StatusOr<bool> RequestParser::Parse(std::string_view& input) {
  while (true) {
    switch (expect_) {
      case Expect::kOpCode:
        if (input.empty()) return false;
        RETURN_IF_ERROR(OnOpCode(static_cast<uint8_t>(Consume(input, 1)[0])));
        break;
      case Expect::kMagic:
        if (!FillInteger(input, sizeof(kMagic))) return false;
        RETURN_IF_ERROR(OnMagic());
        break;
      case Expect::kInteger:
        if (!FillInteger(input, fields_[0] == '4' ? 4 : 8)) return false;
        RETURN_IF_ERROR(OnInteger());
        break;
      case Expect::kString: {
        const std::string_view piece = Consume(input, string_bytes_left_);
        request_.strings.back().append(piece);
        string_bytes_left_ -= piece.size();
        if (string_bytes_left_ > 0) return false;
        RETURN_IF_ERROR(OnString(!input.empty()));
        break;
      }
      case Expect::kNothing:
        return true;
    }
  }
}

StoreRequest RequestParser::Take() {
  if (LayoutOf(request_.op).has_reply) unanswered_bytes_ = 0;
  expect_ = Expect::kOpCode;
  memory_.Clear();
  return std::exchange(request_, {});
}

absl::Status RequestParser::OnOpCode(uint8_t code) {
  if (dialect_ == Dialect::kCurrent) {
    if (code >= std::size(kLayouts)) return UnknownOpCode(code);
    Begin(static_cast<StoreOp>(code));
  } else if (dialect_ == Dialect::kUnknown && code == 0) {
    expect_ = Expect::kMagic;
  } else {
    ASSIGN_OR_RETURN(const StoreOp op, DecodeOld(code));
    Begin(op);
  }
  return absl::OkStatus();
}

// 2.1's op codes are today's less one. 1.13 differs in that 7 watches a key and
// 8 deletes one, and it has none above.
absl::StatusOr<StoreOp> RequestParser::DecodeOld(uint8_t code) {
  const auto op = static_cast<StoreOp>(code + 1);
  if (code >= static_cast<uint8_t>(StoreOp::kCancelWait)) {
    return UnknownOpCode(code);
  }
  if (dialect_ == Dialect::k1_13 && op >= StoreOp::kDelete) {
    if (op != StoreOp::kAppend) return UnknownOpCode(code);
    return StoreOp::kDelete;
  }
  if (dialect_ == Dialect::kUnknown) {
    if (op == StoreOp::kCancelWait) return NotPyTorch();
    // 1.13 watches keys on a connection that does nothing else, so 7 is in
    // doubt only as the first request. OnString refuses it then.
    if (op == StoreOp::kDelete) return op;
    dialect_ = Dialect::kOld;
  }
  if (op == StoreOp::kDelete || op > StoreOp::kAppend) dialect_ = Dialect::k2_1;
  return op;
}

// A first byte of 0 opens VALIDATE, or an old client's SET.
absl::Status RequestParser::OnMagic() {
  const auto number = Load<uint32_t>(integer_.data());
  if (number == kMagic) {
    dialect_ = Dialect::kCurrent;
    recognized_ = true;
    integer_bytes_ = 0;
    expect_ = Expect::kOpCode;
    return absl::OkStatus();
  }
  if (number > limits_.max_key_bytes) return NotPyTorch();
  // The four bytes stay, as the first half of the key's length.
  dialect_ = Dialect::kOld;
  Begin(StoreOp::kSet);
  return absl::OkStatus();
}

absl::Status RequestParser::OnInteger() {
  integer_bytes_ = 0;
  const auto number = Load<uint64_t>(integer_.data());
  switch (fields_[0]) {
    case '4':
      request_.number = Load<uint32_t>(integer_.data());
      if (request_.op == StoreOp::kValidate && request_.number != kMagic) {
        return Unsupported("it sent a greeting that muster does not know");
      }
      break;
    case '8':
      request_.number = static_cast<int64_t>(number);
      break;
    case '*':
      if (number > limits_.max_request_keys) {
        return absl::AbortedError(absl::StrFormat(
            "a request for %d keys is over the limit of %d; split it", number,
            limits_.max_request_keys));
      }
      repeated_fields_ = fields_.substr(1);
      repeats_left_ = number;
      fields_ = fields_.substr(0, 1);
      break;
    default:
      return OnLength(number);
  }
  NextField();
  return absl::OkStatus();
}

absl::Status RequestParser::OnLength(uint64_t length) {
  if (fields_[0] == 'v') {
    RETURN_IF_ERROR(limits_.CheckValueSize(length));
  } else if (length > limits_.max_key_bytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a key of %d bytes is over the limit of %d; use a shorter one", length,
        limits_.max_key_bytes));
  }
  constexpr size_t kMostStringsForOneKey = 3;
  if (request_.strings.size() >= kMostStringsForOneKey &&
      memory_.bytes() + length > limits_.max_request_bytes) {
    return absl::AbortedError(
        absl::StrFormat("a request is over the limit of %d bytes; split it",
                        limits_.max_request_bytes));
  }
  RETURN_IF_ERROR(memory_.Grow(length + kStringOverhead));
  request_.strings.emplace_back().reserve(length);
  string_bytes_left_ = length;
  expect_ = Expect::kString;
  return absl::OkStatus();
}

absl::Status RequestParser::OnString(bool more_has_arrived) {
  if (!recognized_) {
    // Old clients send no greeting, but their keys are always like these.
    const std::string& key = request_.strings.front();
    if (!key.starts_with('/') && key != "init/") return NotPyTorch();
    recognized_ = true;
  }
  if (dialect_ == Dialect::kUnknown) {
    return Unsupported(
        "it began with PyTorch 1.13's watchKey or 2.1's delete_key, which look "
        "alike");
  }
  if (dialect_ == Dialect::kOld && request_.op == StoreOp::kAppend) {
    RETURN_IF_ERROR(TellDeleteFromAppend(more_has_arrived));
  }
  NextField();
  return absl::OkStatus();
}

// Op code 8 and a key have come. 1.13 now waits for its reply, so anything
// more is 2.1's value. 2.1 sends the value's length in the same write as a
// short key, so silence proves 1.13, provided that TCP had no cause to cut
// that write in two.
absl::Status RequestParser::TellDeleteFromAppend(bool more_has_arrived) {
  if (more_has_arrived) {
    dialect_ = Dialect::k2_1;
    return absl::OkStatus();
  }
  if (unanswered_bytes_ >= kSmallestSegmentBytes) {
    return Unsupported(
        "PyTorch 1.13's first delete_key looks like 2.1's append when it "
        "follows a large set");
  }
  dialect_ = Dialect::k1_13;
  Begin(StoreOp::kDelete);
  return absl::OkStatus();
}

void RequestParser::Begin(StoreOp op) {
  request_.op = op;
  fields_ = LayoutOf(op).fields;
  expect_ = fields_.empty() ? Expect::kNothing : Expect::kInteger;
}

void RequestParser::NextField() {
  fields_.remove_prefix(1);
  if (fields_.empty() && repeats_left_ > 0) {
    --repeats_left_;
    fields_ = repeated_fields_;
  }
  expect_ = fields_.empty() ? Expect::kNothing : Expect::kInteger;
}

std::string_view RequestParser::Consume(std::string_view& input,
                                        size_t wanted) {
  const std::string_view piece = input.substr(0, wanted);
  input.remove_prefix(piece.size());
  unanswered_bytes_ += piece.size();
  return piece;
}

bool RequestParser::FillInteger(std::string_view& input, size_t size) {
  const std::string_view piece = Consume(input, size - integer_bytes_);
  std::ranges::copy(piece, integer_.data() + integer_bytes_);
  integer_bytes_ += piece.size();
  return integer_bytes_ == size;
}

}  // namespace muster
