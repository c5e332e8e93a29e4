// The keys of one job, which outlive its generations.
#ifndef LAUNCHER_CORE_KV_KEY_TABLE_H_
#define LAUNCHER_CORE_KV_KEY_TABLE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "launcher/core/kv/job_storage.h"
#include "launcher/core/kv/value.h"

namespace muster {

enum class Lifetime { kGeneration, kJob };

class KeyTable {
 public:
  static constexpr size_t kDefaultQuota = size_t{4} << 30;
  // What a key costs beside its value: enough for the longest names. So the
  // quota also bounds their number: by default to a million.
  static constexpr size_t kBytesPerKey = 4096;

  struct Entry {
    std::shared_ptr<const Value> value;
    uint64_t version = 0;
    Lifetime lifetime = Lifetime::kGeneration;
  };

  // The library's own keys have a separate quota.
  explicit KeyTable(size_t quota = kDefaultQuota) : users_{.quota = quota} {}

  // From now on, every change is written there.
  void SetStorage(JobStorage* storage) { storage_ = storage; }
  JobStorage* storage() const { return storage_; }
  // From now on, each change of a key that lasts for the job is reported. The
  // record of a deleted key has no body.
  void WatchLastingKeys(std::function<void(const Record&)> on_change) {
    on_lasting_change_ = std::move(on_change);
  }
  // Puts back a saved key, whatever the quota. False if the record is
  // malformed.
  bool Restore(const Record& record);
  // Nodes may remember versions of keys that are gone, so each run of a master
  // counts in a range of its own.
  void BeginRun(uint32_t run) { last_version_ = uint64_t{run} << 40; }

  // Null if there is none.
  const Entry* Find(const Key& key) const;
  // Up to `limit` names, in order, that start with that of `prefix` and come
  // after `after`.
  std::vector<std::string> Names(const Key& prefix, const std::string& after,
                                 size_t limit) const;

  // ResourceExhausted unless the key can have a value of this size, with
  // `promised` bytes set aside for others.
  absl::Status CheckRoom(const Key& key, size_t size,
                         size_t promised = 0) const;
  // A key that already has the job's lifetime keeps it, whatever `lifetime` is.
  absl::Status Write(const Key& key, Value value, Lifetime lifetime);
  // A missing key is no error.
  void Erase(const Key& key);

  // Drops the keys that were to last for the generation.
  void EndGeneration();
  // Drops all keys, and tells neither the storage nor the watcher.
  void Clear();

 private:
  struct Account {
    size_t quota = 0;
    size_t used = 0;
  };

  using Entries = std::map<Key, Entry>;

  void Put(const Key& key, Entry entry);
  void Remove(Entries::iterator entry);
  static Account KeyTable::* AccountOf(const Key& key);

  Entries entries_;
  uint64_t last_version_ = 0;
  Account users_;
  Account library_{.quota = kDefaultQuota};
  JobStorage* storage_ = nullptr;
  std::function<void(const Record&)> on_lasting_change_;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_KV_KEY_TABLE_H_
