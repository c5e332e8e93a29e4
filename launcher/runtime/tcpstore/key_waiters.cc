#include "launcher/runtime/tcpstore/key_waiters.h"

#include "common/status_macros.h"

namespace muster {
namespace {

constexpr size_t kLineOverhead = 128;
// A pointer, an id, and a share of the list's spare capacity and stale ids.
constexpr size_t kPlaceBytes = 32;

}  // namespace

absl::Status KeyWaiters::Enter(ServedClient& client,
                               const std::vector<std::string>& keys) {
  const Ticket ticket = next_ticket_++;
  tickets_[&client] = ticket;
  Wait& wait = waits_[ticket];
  wait.client = &client;
  for (const std::string& key : keys) {
    if (absl::Status status = Join(key, ticket, wait); !status.ok()) {
      Leave(client);
      return status;
    }
  }
  return absl::OkStatus();
}

absl::Status KeyWaiters::Join(const std::string& key, Ticket ticket,
                              Wait& wait) {
  auto found = lines_.find(key);
  if (found == lines_.end()) {
    RETURN_IF_ERROR(memory_.Grow(kPlaceBytes + kLineOverhead + key.size()));
    found = lines_.try_emplace(key).first;
  } else {
    const std::vector<Ticket>& tickets = found->second.tickets;
    if (!tickets.empty() && tickets.back() == ticket) return absl::OkStatus();
    RETURN_IF_ERROR(memory_.Grow(kPlaceBytes));
  }
  found->second.tickets.push_back(ticket);
  ++found->second.users;
  wait.lines.push_back(&*found);
  ++wait.uncalled;
  return absl::OkStatus();
}

void KeyWaiters::Leave(ServedClient& client) {
  const auto ticket = tickets_.extract(&client);
  if (ticket.empty()) return;
  const auto wait = waits_.extract(ticket.mapped());
  for (KeyAndLine* entry : wait.mapped().lines) {
    auto& [key, line] = *entry;
    memory_.Shrink(kPlaceBytes);
    if (--line.users == 0) {
      memory_.Shrink(kLineOverhead + key.size());
      lines_.erase(lines_.find(key));
    } else if (line.tickets.capacity() > 4 * line.users) {
      std::erase_if(line.tickets,
                    [this](Ticket other) { return !waits_.contains(other); });
      line.tickets.shrink_to_fit();
    }
  }
}

std::vector<ServedClient*> KeyWaiters::Call(const std::string& key,
                                            size_t most) {
  std::vector<ServedClient*> done;
  const auto found = lines_.find(key);
  if (found == lines_.end()) return done;
  std::vector<Ticket>& tickets = found->second.tickets;
  auto next = tickets.begin();
  for (; next != tickets.end() && done.size() < most; ++next) {
    const auto wait = waits_.find(*next);
    if (wait != waits_.end() && --wait->second.uncalled == 0) {
      done.push_back(wait->second.client);
    }
  }
  tickets.erase(tickets.begin(), next);
  for (ServedClient* client : done) Leave(*client);
  return done;
}

}  // namespace muster
