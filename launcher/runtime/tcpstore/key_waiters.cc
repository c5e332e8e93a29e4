#include "launcher/runtime/tcpstore/key_waiters.h"

#include "common/status_macros.h"

namespace muster {
namespace {

constexpr size_t kListOverhead = 128;
// A pointer, an id, and a share of the list's spare capacity and stale ids.
constexpr size_t kEntryBytes = 32;

}  // namespace

absl::Status KeyWaiters::Add(ServedClient& client,
                             const std::vector<std::string>& keys) {
  const WaitId id = next_id_++;
  ids_[&client] = id;
  Wait& wait = waits_[id];
  wait.client = &client;
  for (const std::string& key : keys) {
    if (absl::Status status = Join(key, id, wait); !status.ok()) {
      Remove(client);
      return status;
    }
  }
  return absl::OkStatus();
}

absl::Status KeyWaiters::Join(const std::string& key, WaitId id, Wait& wait) {
  auto found = lists_.find(key);
  if (found == lists_.end()) {
    RETURN_IF_ERROR(memory_.Grow(kEntryBytes + kListOverhead + key.size()));
    found = lists_.try_emplace(key).first;
  } else {
    const std::vector<WaitId>& ids = found->second.ids;
    if (!ids.empty() && ids.back() == id) return absl::OkStatus();
    RETURN_IF_ERROR(memory_.Grow(kEntryBytes));
  }
  found->second.ids.push_back(id);
  ++found->second.users;
  wait.lists.push_back(&*found);
  ++wait.unsatisfied;
  return absl::OkStatus();
}

void KeyWaiters::Remove(ServedClient& client) {
  const auto id = ids_.extract(&client);
  if (id.empty()) return;
  const auto wait = waits_.extract(id.mapped());
  for (KeyAndList* entry : wait.mapped().lists) {
    auto& [key, list] = *entry;
    memory_.Shrink(kEntryBytes);
    if (--list.users == 0) {
      memory_.Shrink(kListOverhead + key.size());
      lists_.erase(lists_.find(key));
    } else if (list.ids.capacity() > 4 * list.users) {
      std::erase_if(list.ids,
                    [this](WaitId other) { return !waits_.contains(other); });
      list.ids.shrink_to_fit();
    }
  }
}

std::vector<ServedClient*> KeyWaiters::Notify(const std::string& key,
                                              size_t most) {
  std::vector<ServedClient*> done;
  const auto found = lists_.find(key);
  if (found == lists_.end()) return done;
  std::vector<WaitId>& ids = found->second.ids;
  auto next = ids.begin();
  for (; next != ids.end() && done.size() < most; ++next) {
    const auto wait = waits_.find(*next);
    if (wait != waits_.end() && --wait->second.unsatisfied == 0) {
      done.push_back(wait->second.client);
    }
  }
  ids.erase(ids.begin(), next);
  for (ServedClient* client : done) Remove(*client);
  return done;
}

}  // namespace muster
