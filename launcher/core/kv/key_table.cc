#include "launcher/core/kv/key_table.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "common/store_rules.h"

namespace muster {
namespace {

size_t Cost(size_t value_size) { return KeyTable::kBytesPerKey + value_size; }

double Mebibytes(size_t bytes) {
  return static_cast<double>(bytes) / (1 << 20);
}

std::string RecordName(const Key& key) {
  return absl::StrCat(static_cast<int>(key.space), key.category,
                      std::string(1, '\0'), key.name);
}

}  // namespace

bool KeyTable::Restore(const Record& record) {
  const std::string& name = record.name;
  const size_t end = name.find('\0', 1);
  Entry entry = {
      .value = record.body,
      .lifetime = record.lasting ? Lifetime::kJob : Lifetime::kGeneration};
  if (end == std::string::npos || entry.value == nullptr ||
      !absl::SimpleAtoi(record.head, &entry.version)) {
    return false;
  }
  last_version_ = std::max(last_version_, entry.version);
  Put({static_cast<Key::Space>(name[0] - '0'), name.substr(1, end - 1),
       name.substr(end + 1)},
      std::move(entry));
  return true;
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
    return storage_ == nullptr
               ? absl::OkStatus()
               : storage_->CheckRoom({.bytes = promised + Cost(size),
                                      .replaced = freed,
                                      .held = users_.used + library_.used});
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
  Entry entry = {std::make_shared<const Value>(std::move(value)),
                 ++last_version_, lifetime};
  const bool watched = lifetime == Lifetime::kJob && on_lasting_change_;
  if (storage_ != nullptr || watched) {
    Record record = {.kind = Record::Kind::kKey,
                     .name = RecordName(key),
                     .head = absl::StrCat(entry.version),
                     .body = entry.value,
                     .lasting = lifetime == Lifetime::kJob,
                     .replaced = old == nullptr ? 0 : Cost(old->value->size())};
    if (watched) on_lasting_change_(record);
    if (storage_ != nullptr) storage_->Write(std::move(record));
  }
  Put(key, std::move(entry));
  return absl::OkStatus();
}

void KeyTable::Erase(const Key& key) {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) return;
  if (storage_ != nullptr) storage_->Erase(Record::Kind::kKey, RecordName(key));
  if (entry->second.lifetime == Lifetime::kJob && on_lasting_change_) {
    on_lasting_change_({.kind = Record::Kind::kKey, .name = RecordName(key)});
  }
  Remove(entry);
}

void KeyTable::Clear() {
  while (!entries_.empty()) Remove(entries_.begin());
}

void KeyTable::EndGeneration() {
  if (storage_ != nullptr) storage_->EndGeneration();
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto entry = next++;
    if (entry->second.lifetime == Lifetime::kGeneration) Remove(entry);
  }
}

void KeyTable::Put(const Key& key, Entry entry) {
  size_t& used = (this->*AccountOf(key)).used;
  Entry& place = entries_[key];
  if (place.value != nullptr) used -= Cost(place.value->size());
  used += Cost(entry.value->size());
  place = std::move(entry);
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
