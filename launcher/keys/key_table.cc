#include "launcher/keys/key_table.h"

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "common/store_rules.h"

namespace muster {
namespace {

size_t Cost(size_t value_size) { return KeyTable::kBytesPerKey + value_size; }

double Mebibytes(size_t bytes) {
  return static_cast<double>(bytes) / (1 << 20);
}

}  // namespace

void KeyTable::Restore(const Key& key, Value value) {
  Put(key, std::move(value), Lifetime::kJob);
}

const KeyTable::Entry* KeyTable::Find(const Key& key) const {
  const auto entry = entries_.find(key);
  return entry == entries_.end() ? nullptr : &entry->second;
}

std::vector<std::string> KeyTable::Names(const Key& prefix,
                                         const std::string& after,
                                         size_t limit) const {
  std::vector<std::string> names;
  auto next =
      after < prefix.name
          ? entries_.lower_bound(prefix)
          : entries_.upper_bound({prefix.space, prefix.category, after});
  for (; next != entries_.end() && names.size() < limit; ++next) {
    const Key& key = next->first;
    if (key.space != prefix.space || key.category != prefix.category ||
        !key.name.starts_with(prefix.name)) {
      break;
    }
    names.push_back(key.name);
  }
  return names;
}

absl::Status KeyTable::CheckRoom(const Key& key, size_t size,
                                 size_t promised) const {
  const Account& account = this->*AccountOf(key);
  const Entry* old = Find(key);
  const size_t freed = old == nullptr ? 0 : Cost(old->value->size());
  if (account.used - freed + promised + Cost(size) <= account.quota) {
    return absl::OkStatus();
  }
  if (key.space == Key::Space::kLibrary) {
    return absl::ResourceExhaustedError(
        "The master has no more room for the library's own keys. Use fewer "
        "ranks or groups with Gloo.");
  }
  return absl::ResourceExhaustedError(absl::StrFormat(
      "The store has no room for the %d bytes of %s: %.1f of its %.0f MiB are "
      "in use. Delete keys, or raise --rdzv-conf kv_quota_mb=N.",
      size, DescribeKey(key.category, key.name), Mebibytes(account.used),
      Mebibytes(account.quota)));
}

absl::Status KeyTable::Write(const Key& key, Value value, Lifetime lifetime) {
  RETURN_IF_ERROR(CheckRoom(key, value.size()));
  const Entry* old = Find(key);
  if (old != nullptr && old->lifetime == Lifetime::kJob) {
    lifetime = Lifetime::kJob;
  }
  if (saver_ && lifetime == Lifetime::kJob) {
    RETURN_IF_ERROR(saver_(key, &value));
  }
  Put(key, std::move(value), lifetime);
  return absl::OkStatus();
}

absl::Status KeyTable::Erase(const Key& key) {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) return absl::OkStatus();
  if (saver_ && entry->second.lifetime == Lifetime::kJob) {
    RETURN_IF_ERROR(saver_(key, nullptr));
  }
  Remove(entry);
  return absl::OkStatus();
}

void KeyTable::EndGeneration() {
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (entry->second.lifetime == Lifetime::kGeneration) Remove(entry);
  }
}

void KeyTable::Put(const Key& key, Value value, Lifetime lifetime) {
  size_t& used = (this->*AccountOf(key)).used;
  Entry& entry = entries_[key];
  if (entry.value != nullptr) used -= Cost(entry.value->size());
  used += Cost(value.size());
  entry = {std::make_shared<const Value>(std::move(value)), ++last_version_,
           lifetime};
}

void KeyTable::Remove(Entries::iterator entry) {
  (this->*AccountOf(entry->first)).used -= Cost(entry->second.value->size());
  entries_.erase(entry);
}

KeyTable::Account KeyTable::* KeyTable::AccountOf(const Key& key) {
  return key.space == Key::Space::kLibrary ? &KeyTable::library_
                                           : &KeyTable::users_;
}

}  // namespace muster
