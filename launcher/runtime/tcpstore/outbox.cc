#include "launcher/runtime/tcpstore/outbox.h"

#include <cstdint>

namespace muster {
namespace {

// Below this size a copy is cheaper than a piece of its own.
constexpr size_t kSmallestSharedBytes = 1024;

// Memory is freed by the piece, so none may grow without end.
constexpr size_t kFullPieceBytes = size_t{32} << 10;

constexpr size_t kPieceOverhead = 96;

}  // namespace

std::string_view Outbox::Piece::bytes() const {
  if (value == nullptr) return own;
  return {value->bytes.data(), value_bytes};
}

void Outbox::PutString(std::string_view bytes) {
  PutInteger<uint64_t>(bytes.size());
  PutBytes(bytes);
}

void Outbox::PutValue(const std::shared_ptr<StoredValue>& value) {
  const size_t bytes = value->bytes.size();
  if (bytes < kSmallestSharedBytes) return PutString(value->bytes);
  PutInteger<uint64_t>(bytes);
  if (!Reserve(kPieceOverhead)) return;
  pieces_.push_back({.value = value, .value_bytes = bytes});
  size_ += bytes;
}

void Outbox::PutBytes(std::string_view bytes) {
  if (bytes.empty()) return;
  const bool new_piece = pieces_.empty() || pieces_.back().value != nullptr ||
                         pieces_.back().own.size() >= kFullPieceBytes;
  if (!Reserve(bytes.size() + (new_piece ? kPieceOverhead : 0))) return;
  if (new_piece) pieces_.emplace_back();
  pieces_.back().own.append(bytes);
  size_ += bytes.size();
}

bool Outbox::Reserve(size_t bytes) {
  if (status_.ok()) status_ = memory_.Grow(bytes);
  return status_.ok();
}

size_t Outbox::Peek(std::span<iovec> slots) const {
  size_t filled = 0;
  for (const Piece& piece : pieces_) {
    if (filled == slots.size()) break;
    const std::string_view bytes =
        piece.bytes().substr(filled == 0 ? sent_of_first_ : 0);
    slots[filled++] = {const_cast<char*>(bytes.data()), bytes.size()};
  }
  return filled;
}

void Outbox::Consume(size_t bytes) {
  size_ -= bytes;
  sent_of_first_ += bytes;
  while (!pieces_.empty() && sent_of_first_ >= pieces_.front().bytes().size()) {
    sent_of_first_ -= pieces_.front().bytes().size();
    memory_.Shrink(pieces_.front().own.size() + kPieceOverhead);
    pieces_.pop_front();
  }
}

}  // namespace muster
