#include "launcher/runtime/output/backlog.h"

#include <algorithm>

namespace muster {

void Backlog::Append(std::string_view bytes, absl::Time now) {
  last_growth_ = now;
  size_ += bytes.size();
  ring_.resize(std::min<uint64_t>(size_, kKeptBytes));
  bytes.remove_prefix(bytes.size() - std::min(bytes.size(), kKeptBytes));
  const size_t at = (size_ - bytes.size()) % kKeptBytes;
  const size_t copied = bytes.copy(&ring_[at], kKeptBytes - at);
  bytes.substr(copied).copy(ring_.data(), kKeptBytes);
  if (on_growth_) on_growth_();
}

std::string Backlog::Read(uint64_t from, size_t max_bytes) const {
  const size_t size = std::min<uint64_t>(size_ - from, max_bytes);
  std::string bytes = ring_.substr(from % kKeptBytes, size);
  bytes.append(ring_, 0, size - bytes.size());
  return bytes;
}

}  // namespace muster
