#include "launcher/core/kv/key_replicator.h"

#include <algorithm>
#include <utility>

namespace muster {

using proto::KeyCopyMessage;

KeyReplicator::KeyReplicator(KeyTable& table, uint64_t master_id, Hooks hooks)
    : table_(table), master_id_(master_id), hooks_(std::move(hooks)) {
  table.WatchLastingKeys([this](const Record& change) {
    ApplyChange(change, keys_);
    for (auto& [node, holder] : holders_) {
      if (holder.changes) (*holder.changes)[change.name] = change;
    }
    CountChange();
  });
}

void KeyReplicator::CountChange() {
  version_.set_generation(generation_);
  version_.set_changes(version_.changes() + 1);
  version_.set_master_id(master_id_);
}

bool KeyReplicator::IsBehind(const proto::Hello& hello) const {
  return IsOlder(version_, hello.keys_needed()) ||
         IsOlder(version_, hello.key_copy());
}

void KeyReplicator::OnHello(const proto::Hello& hello, bool trusted) {
  const uint64_t node = hello.node_id();
  copies_[node] = trusted ? hello.key_copy() : proto::KeysVersion();
  if (source_ == node) source_ = 0;
  if (holders_.contains(node) || lost_holders_.erase(node) > 0)
    holders_[node] = {};
  if (trusted && IsBehind(hello)) {
    Need(hello.keys_needed());
    newer_copy_seen_ = true;
    return;
  }
  if (!trusted) {
    KeyCopyMessage forget;
    forget.mutable_needed()->set_drop_copy(true);
    hooks_.send(node, std::move(forget));
  }
  if (announced_.changes() > 0 && !IsStale()) SendNeeded(node);
  if (holders_.contains(node)) Push(node, holders_[node]);
}

void KeyReplicator::OnMessage(uint64_t node, const KeyCopyMessage& message) {
  if (message.has_needed_seen() && IsSame(message.needed_seen(), announced_)) {
    unaware_.erase(node);
  }
  if (message.has_part() && node == source_ &&
      message.transfer() == last_transfer_) {
    OnPart(message);
  }
  const auto holder = holders_.find(node);
  if (holder == holders_.end()) return;
  std::optional<KeySender>& sender = holder->second.sender;
  if (!sender || !sender->IsReceipt(message)) return;
  if (!sender->all_sent()) return hooks_.send(node, sender->NextPart());
  copies_[node] = sender->version();
  sender.reset();
  Push(node, holder->second);
}

void KeyReplicator::OnNodeRemoved(uint64_t node) {
  const auto copy = copies_.extract(node);
  unaware_.erase(node);
  if (source_ == node) source_ = 0;
  if (holders_.erase(node) == 0) return;
  outdated_changes_ = version_.changes();
  if (!copy || !IsSame(copy.mapped(), version_)) lost_amid_write_ = true;
  lost_holders_.insert(node);
}

bool KeyReplicator::Recover() {
  if (!IsStale()) return true;
  if (fetching()) return false;
  const auto latest = std::ranges::max_element(
      copies_, IsOlder, [](const auto& copy) { return copy.second; });
  if (latest == copies_.end() || !IsOlder(version_, latest->second)) {
    newer_copy_seen_ = false;
    return !IsStale();
  }
  if (IsOlder(latest->second, needed_)) return false;
  SetHolders({});
  source_ = latest->first;
  KeyCopyMessage fetch;
  fetch.set_transfer(++last_transfer_);
  fetch.set_fetch(true);
  hooks_.send(source_, std::move(fetch));
  return false;
}

void KeyReplicator::OnPart(const KeyCopyMessage& message) {
  const auto receipt = receiver_.OnPart(message, keys_, version_);
  if (!receipt) return;
  if (!message.part().has_version()) return hooks_.send(source_, *receipt);
  copies_[std::exchange(source_, 0)] = version_;
  fetched_ = version_;
  announced_.Clear();
  unaware_.clear();
  table_.Clear();
  for (const auto& [name, record] : keys_) table_.Restore(record);
}

void KeyReplicator::SetHolders(const std::vector<uint64_t>& nodes) {
  lost_holders_.clear();
  std::map<uint64_t, Holder> former = std::exchange(holders_, {});
  for (const uint64_t node : nodes) {
    Push(node, holders_[node] = std::move(former[node]));
  }
}

std::vector<uint64_t> KeyReplicator::Holders() const {
  std::vector<uint64_t> nodes;
  nodes.reserve(holders_.size());
  for (const auto& [node, holder] : holders_) nodes.push_back(node);
  return nodes;
}

bool KeyReplicator::HoldersAreCurrent() const {
  return std::ranges::all_of(holders_, [this](const auto& holder) {
    return IsSame(copies_.at(holder.first), version_);
  });
}

// The new version outranks any write that an earlier master made but never
// acknowledged, which must not come back once workers have seen it missing.
void KeyReplicator::BeginGeneration(uint32_t generation) {
  generation_ = generation;
  outdated_changes_ = version_.changes();
  if (has_keys()) CountChange();
}

bool KeyReplicator::Need(const proto::KeysVersion& version) {
  needed_ = std::max(needed_, version, IsOlder);
  return IsOlder(version_, version);
}

bool KeyReplicator::Flush() {
  if (IsStale() || !has_keys()) return true;
  for (auto& [node, holder] : holders_) Push(node, holder);
  return HoldersAreCurrent();
}

bool KeyReplicator::Commit() {
  if (IsStale()) return false;
  if (!has_keys()) return true;
  if (!Flush() || !HoldersAreQuorum()) return false;
  if (std::exchange(lost_amid_write_, false) ||
      (announced_.changes() <= outdated_changes_ &&
       outdated_changes_ < version_.changes())) {
    announced_ = version_;
    for (const auto& [node, copy] : copies_) SendNeeded(node);
  }
  return unaware_.empty();
}

bool KeyReplicator::IsStale() const {
  return newer_copy_seen_ || IsOlder(version_, needed_);
}

bool KeyReplicator::HoldersAreQuorum() const {
  return hooks_.is_quorum(
      [this](uint64_t node) { return holders_.contains(node); });
}

void KeyReplicator::Push(uint64_t node, Holder& holder) {
  if (holder.sender || IsStale()) return;
  if (IsSame(copies_.at(node), version_)) {
    holder.changes.emplace();
    return;
  }
  std::optional<KeyRecords> changes =
      std::exchange(holder.changes, KeyRecords());
  KeySender& sender =
      changes
          ? holder.sender.emplace(++last_transfer_, KeySender::Kind::kChanges,
                                  *std::move(changes), version_)
          : holder.sender.emplace(++last_transfer_, KeySender::Kind::kWholeCopy,
                                  keys_, version_);
  hooks_.send(node, sender.NextPart());
}

void KeyReplicator::SendNeeded(uint64_t node) {
  KeyCopyMessage message;
  *message.mutable_needed()->mutable_version() = announced_;
  if (!holders_.contains(node) && !holders_.empty() && HoldersAreCurrent() &&
      HoldersAreQuorum()) {
    message.mutable_needed()->set_drop_copy(true);
    copies_[node].Clear();
  }
  unaware_.insert(node);
  hooks_.send(node, std::move(message));
}

}  // namespace muster
