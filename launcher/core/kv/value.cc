#include "launcher/core/kv/value.h"

#include <algorithm>
#include <utility>

#include "common/store_rules.h"

namespace muster {

Value Value::Of(std::string_view bytes) {
  Value value(bytes.size());
  while (!value.complete()) {
    value.pieces_.emplace_back(
        bytes.substr(value.pieces_.size() * kPieceBytes, kPieceBytes));
  }
  return value;
}

bool Value::Append(std::string piece) {
  if (complete() ||
      piece.size() !=
          std::min(kPieceBytes, size_ - pieces_.size() * kPieceBytes)) {
    return false;
  }
  pieces_.push_back(std::move(piece));
  return true;
}

size_t Value::pieces_in_all() const {
  return std::max<size_t>((size_ + kPieceBytes - 1) / kPieceBytes, 1);
}

}  // namespace muster
