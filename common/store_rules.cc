#include "common/store_rules.h"

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "common/unicode.h"

namespace muster {
namespace {

using proto::StoreRequest;

absl::Status CheckText(const char* what, const std::string& text) {
  if (text.size() > kMaxStoreNameBytes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("A %s can have at most %d bytes, and this one has %d.",
                        what, kMaxStoreNameBytes, text.size()));
  }
  if (text.find('\0') == std::string::npos && IsUtf8(text)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("A %s must be UTF-8 without a NUL, and '%s' is not.",
                      what, absl::CHexEscape(text)));
}

}  // namespace

absl::Status CheckStoreRequest(const StoreRequest& request) {
  RETURN_IF_ERROR(CheckText("category", request.category()));
  RETURN_IF_ERROR(CheckText("name", request.name()));
  RETURN_IF_ERROR(CheckText("name", request.after()));
  const bool is_prefix = request.operation() == StoreRequest::LIST ||
                         request.operation() == StoreRequest::DELETE_PREFIX;
  if (request.name().empty() && !is_prefix) {
    return absl::InvalidArgumentError("A name cannot be empty.");
  }
  if (request.size() > kMaxValueBytes) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "The value for %s is over the limit of 1 GiB. Split it over several "
        "keys.",
        DescribeKey(request.category(), request.name())));
  }
  if (request.data().size() !=
      (request.size() <= kInlineBytes ? request.size() : 0)) {
    return absl::InternalError(
        "A request's data does not match its declared size.");
  }
  return absl::OkStatus();
}

std::string DescribeKey(std::string_view category, std::string_view name) {
  return category.empty()
             ? absl::StrFormat("key '%s'", name)
             : absl::StrFormat("entry '%s' of category '%s'", name, category);
}

absl::StatusOr<int64_t> SumFor(const StoreRequest& request,
                               std::string_view text) {
  int64_t before = 0;
  if (text.size() > kInlineBytes ||
      !absl::SimpleAtoi(std::string(text), &before)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "Cannot add to the %s: it holds no whole number in decimal text.",
        DescribeKey(request.category(), request.name())));
  }
  int64_t sum = 0;
  if (!__builtin_add_overflow(before, request.amount(), &sum)) return sum;
  return absl::InvalidArgumentError(absl::StrFormat(
      "Cannot add %d to the %s: it holds %d, and the sum does not fit 64 bits.",
      request.amount(), DescribeKey(request.category(), request.name()),
      before));
}

absl::Status NoSuchKey(std::string_view category, std::string_view name) {
  return absl::NotFoundError(
      absl::StrFormat("There is no %s.", DescribeKey(category, name)));
}

}  // namespace muster
