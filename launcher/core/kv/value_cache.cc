#include "launcher/core/kv/value_cache.h"

#include <utility>

#include "launcher/core/kv/key_table.h"

namespace muster {
namespace {

size_t Cost(const Copy& copy) {
  return KeyTable::kBytesPerKey + copy.value.size();
}

}  // namespace

std::shared_ptr<Copy> ValueCache::Find(const Key& key, uint64_t version) {
  const auto found = index_.find(key);
  if (found == index_.end() || found->second->version != version) return {};
  entries_.splice(entries_.end(), entries_, found->second);
  return found->second->copy;
}

void ValueCache::Insert(const Key& key, uint64_t version,
                        std::shared_ptr<Copy> copy) {
  Erase(key);
  bytes_ += Cost(*copy);
  index_[key] =
      entries_.insert(entries_.end(), {key, version, std::move(copy)});
  while (bytes_ > max_bytes_) Erase(entries_.front().key);
}

void ValueCache::Erase(const Key& key) {
  const auto found = index_.extract(key);
  if (found.empty()) return;
  bytes_ -= Cost(*found.mapped()->copy);
  entries_.erase(found.mapped());
}

void ValueCache::ErasePrefix(const Key& prefix) {
  for (auto next = index_.lower_bound(prefix); next != index_.end();) {
    const Key& key = (next++)->first;
    if (key.space != prefix.space || key.category != prefix.category ||
        !key.name.starts_with(prefix.name)) {
      return;
    }
    Erase(key);
  }
}

}  // namespace muster
