#ifndef LAUNCHER_CORE_KV_VALUE_CACHE_H_
#define LAUNCHER_CORE_KV_VALUE_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>

#include "launcher/core/kv/value.h"

namespace muster {

// A node's copy of a value, which may still be arriving.
struct Copy {
  explicit Copy(size_t size) : value(size) {}

  Value value;
  size_t pieces_asked = 0;  // of the master
};

// The values that a node has lately read or written, one version of each key.
// The master names the version for every read, so none is ever stale.
class ValueCache {
 public:
  explicit ValueCache(size_t max_bytes) : max_bytes_(max_bytes) {}

  // Null unless it has this version.
  std::shared_ptr<Copy> Find(const Key& key, uint64_t version);
  // Makes room by dropping what was used longest ago.
  void Insert(const Key& key, uint64_t version, std::shared_ptr<Copy> copy);
  void Erase(const Key& key);
  // Drops the keys whose names start with that of `prefix`.
  void ErasePrefix(const Key& prefix);

 private:
  struct Entry {
    Key key;
    uint64_t version = 0;
    std::shared_ptr<Copy> copy;
  };

  const size_t max_bytes_;
  size_t bytes_ = 0;
  std::list<Entry> entries_;  // the last used is last
  std::map<Key, std::list<Entry>::iterator> index_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_KV_VALUE_CACHE_H_
