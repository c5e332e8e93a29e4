#include "launcher/runtime/tcpstore/key_space.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"

namespace muster {
namespace {

constexpr uint8_t kAllPresent = 0;
constexpr uint8_t kSomeMissing = 1;
constexpr uint8_t kWaitOver = 0;
constexpr uint8_t kWaitCancelled = 1;

// Estimates of what a key and a value cost beside their bytes.
constexpr size_t kKeyOverhead = 128;
constexpr size_t kValueOverhead = 128;

// As lenient as PyTorch's server: "12abc" is 12.
absl::StatusOr<int64_t> ParseCounter(const std::string& key,
                                     const std::string& text) {
  char* end = nullptr;
  errno = 0;
  const int64_t number = std::strtoll(text.c_str(), &end, 10);
  if (errno == 0 && end != text.c_str()) return number;
  constexpr size_t kShownKeyBytes = 200;
  return absl::FailedPreconditionError(absl::StrFormat(
      "it added to the key \"%s\", which holds no number; keep counters under "
      "keys of their own",
      absl::CHexEscape(key.substr(0, kShownKeyBytes))));
}

}  // namespace

KeySpace::KeySpace(const StoreLimits& limits, MemoryBudget& budget)
    : limits_(limits),
      budget_(budget),
      key_memory_(budget),
      for_keys_(budget),
      at_barriers_(budget) {}

absl::Status KeySpace::Apply(ServedClient& client, StoreRequest request) {
  if (request.op != StoreOp::kCancelWait) client.woken_for.reset();
  RETURN_IF_ERROR(Dispatch(client, request));
  return client.replies.status();
}

void KeySpace::Forget(ServedClient& client) {
  StopWaiting(client);
  // A client that was woken for an item, but timed out or died before it could
  // pop, must not keep the next in line waiting.
  const auto queue = std::exchange(client.woken_for, std::nullopt);
  if (queue.has_value()) WakeOneFor(*queue);
}

absl::Status KeySpace::Dispatch(ServedClient& client, StoreRequest& request) {
  std::vector<std::string>& strings = request.strings;
  Outbox& replies = client.replies;
  switch (request.op) {
    case StoreOp::kValidate:
      break;
    case StoreOp::kPing:
      replies.PutInteger(static_cast<uint32_t>(request.number));
      break;
    case StoreOp::kSet:
    case StoreOp::kMultiSet:
      for (size_t i = 0; i < strings.size(); i += 2) {
        RETURN_IF_ERROR(Set(strings[i], std::move(strings[i + 1])));
      }
      break;
    case StoreOp::kGet:
    case StoreOp::kMultiGet:
      for (const std::string& key : strings) Get(key, replies);
      break;
    case StoreOp::kAppend:
      return Append(strings[0], std::move(strings[1]));
    case StoreOp::kCompareSet:
      return CompareSet(strings[0], strings[1], std::move(strings[2]), replies);
    case StoreOp::kAdd: {
      ASSIGN_OR_RETURN(const int64_t sum, Add(strings[0], request.number));
      replies.PutInteger(sum);
      break;
    }
    case StoreOp::kDelete:
      replies.PutInteger<int64_t>(Delete(strings[0]) ? 1 : 0);
      break;
    case StoreOp::kCheck: {
      const bool all = std::ranges::all_of(
          strings, [this](const std::string& key) { return Has(key); });
      replies.PutInteger(all ? kAllPresent : kSomeMissing);
      break;
    }
    case StoreOp::kCountKeys:
      replies.PutInteger<uint64_t>(values_.size());
      break;
    case StoreOp::kListKeys:
      replies.PutInteger<uint64_t>(values_.size());
      for (const auto& [key, value] : values_) replies.PutString(key);
      break;
    case StoreOp::kWait:
      return Wait(client, std::move(strings));
    case StoreOp::kBarrier:
      return Barrier(client, request);
    case StoreOp::kCancelWait:
      Forget(client);
      replies.PutInteger(kWaitCancelled);
      break;
    case StoreOp::kQueuePush:
      return Push(strings[0], std::move(strings[1]));
    case StoreOp::kQueuePop:
      Pop(strings[0], replies);
      break;
    case StoreOp::kQueueLength:
      replies.PutInteger(QueueLength(strings[0]));
      break;
  }
  return absl::OkStatus();
}

absl::Status KeySpace::Set(const std::string& key, std::string bytes) {
  ASSIGN_OR_RETURN(Value value, MakeValue(std::move(bytes)));
  if (const auto found = values_.find(key); found != values_.end()) {
    found->second = std::move(value);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(key_memory_.Grow(key.size() + kKeyOverhead));
  values_.emplace(key, std::move(value));
  Wake(for_keys_.Notify(key));
  return absl::OkStatus();
}

absl::Status KeySpace::Append(const std::string& key, std::string bytes) {
  const auto found = values_.find(key);
  if (found == values_.end()) return Set(key, std::move(bytes));
  StoredValue& value = *found->second;
  RETURN_IF_ERROR(limits_.CheckValueSize(value.bytes.size() + bytes.size()));
  RETURN_IF_ERROR(value.memory.Grow(bytes.size()));
  value.bytes.append(bytes);
  return absl::OkStatus();
}

absl::Status KeySpace::CompareSet(const std::string& key,
                                  const std::string& expected,
                                  std::string desired, Outbox& replies) {
  const auto found = values_.find(key);
  if (found == values_.end() && !expected.empty()) {
    // Odd, but it is what PyTorch's server answers.
    replies.PutString(expected);
    return absl::OkStatus();
  }
  if (found == values_.end() || found->second->bytes == expected) {
    RETURN_IF_ERROR(Set(key, std::move(desired)));
  }
  Get(key, replies);
  return absl::OkStatus();
}

absl::StatusOr<int64_t> KeySpace::Add(const std::string& key, int64_t delta) {
  int64_t before = 0;
  if (const auto found = values_.find(key); found != values_.end()) {
    ASSIGN_OR_RETURN(before, ParseCounter(key, found->second->bytes));
  }
  // Wraps around, as PyTorch's server does in practice.
  const auto sum = static_cast<int64_t>(static_cast<uint64_t>(before) +
                                        static_cast<uint64_t>(delta));
  RETURN_IF_ERROR(Set(key, std::to_string(sum)));
  return sum;
}

bool KeySpace::Delete(const std::string& key) {
  if (values_.erase(key) == 0) return false;
  key_memory_.Shrink(key.size() + kKeyOverhead);
  return true;
}

void KeySpace::Get(const std::string& key, Outbox& replies) const {
  const auto found = values_.find(key);
  if (found == values_.end()) return replies.PutString("");
  replies.PutValue(found->second);
}

absl::Status KeySpace::Push(const std::string& key, std::string bytes) {
  ASSIGN_OR_RETURN(Value value, MakeValue(std::move(bytes)));
  if (!queues_.contains(key)) {
    RETURN_IF_ERROR(key_memory_.Grow(key.size() + kKeyOverhead));
  }
  queues_[key].push_back(std::move(value));
  WakeOneFor(key);
  return absl::OkStatus();
}

void KeySpace::Pop(const std::string& key, Outbox& replies) {
  replies.PutInteger(QueueLength(key));
  const auto found = queues_.find(key);
  if (found == queues_.end()) return;
  replies.PutValue(found->second.front());
  found->second.pop_front();
  if (!found->second.empty()) return;
  queues_.erase(found);
  key_memory_.Shrink(key.size() + kKeyOverhead);
}

int64_t KeySpace::QueueLength(const std::string& key) const {
  const auto found = queues_.find(key);
  return found == queues_.end() ? 0 : std::ssize(found->second);
}

absl::Status KeySpace::Wait(ServedClient& client,
                            std::vector<std::string> keys) {
  StopWaiting(client);
  std::erase_if(keys, [this](const std::string& key) { return Has(key); });
  if (!keys.empty()) return for_keys_.Add(client, keys);
  client.replies.PutInteger(kWaitOver);
  return absl::OkStatus();
}

absl::Status KeySpace::Barrier(ServedClient& client,
                               const StoreRequest& request) {
  StopWaiting(client);
  ASSIGN_OR_RETURN(const int64_t arrivals, Add(request.strings[0], 1));
  if (arrivals < request.number) {
    return at_barriers_.Add(client, request.strings);
  }
  Wake(at_barriers_.Notify(request.strings[0]));
  client.replies.PutInteger(kWaitOver);
  return absl::OkStatus();
}

absl::StatusOr<KeySpace::Value> KeySpace::MakeValue(std::string bytes) {
  auto value = std::make_shared<StoredValue>(budget_);
  RETURN_IF_ERROR(value->memory.Grow(bytes.size() + kValueOverhead));
  value->bytes = std::move(bytes);
  return value;
}

bool KeySpace::Has(const std::string& key) const {
  return values_.contains(key) || queues_.contains(key);
}

void KeySpace::StopWaiting(ServedClient& client) {
  for_keys_.Remove(client);
  at_barriers_.Remove(client);
}

void KeySpace::Wake(const std::vector<ServedClient*>& clients) {
  for (ServedClient* client : clients) {
    client->replies.PutInteger(kWaitOver);
    woken_.push_back(client);
  }
}

// Wakes only one client: one that is woken and finds the queue empty raises an
// error.
void KeySpace::WakeOneFor(const std::string& queue) {
  if (!queues_.contains(queue)) return;
  const std::vector<ServedClient*> clients = for_keys_.Notify(queue, 1);
  for (ServedClient* client : clients) client->woken_for = queue;
  Wake(clients);
}

}  // namespace muster
