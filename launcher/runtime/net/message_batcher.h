// Sends the messages that wait for one stream as one. gRPC takes a turn of the
// loop for each message, and at a busy master a turn serves every node. So a
// heartbeat behind its workers' eight store calls would wait for eight turns.
#ifndef LAUNCHER_RUNTIME_NET_MESSAGE_BATCHER_H_
#define LAUNCHER_RUNTIME_NET_MESSAGE_BATCHER_H_

#include <cstddef>
#include <list>
#include <utility>

namespace muster {

template <typename Message>
class MessageBatcher {
 public:
  static constexpr size_t kMaxBatchedBytes = 64 << 10;

  // Whether copying it into a batch would cost more than it saves.
  static bool IsLarge(const Message& message) {
    return message.ByteSizeLong() > 1024;
  }

  size_t waiting() const { return waiting_.size(); }
  void Add(const Message& message) { waiting_.push_back(message); }

  // The oldest message, with as many of the rest as fit inside it.
  Message TakeBatch() {
    Message batch = std::move(waiting_.front());
    waiting_.pop_front();
    for (size_t bytes = 0; !waiting_.empty(); waiting_.pop_front()) {
      bytes += waiting_.front().ByteSizeLong();
      if (bytes > kMaxBatchedBytes) break;
      *batch.add_batched() = std::move(waiting_.front());
    }
    return batch;
  }

 private:
  std::list<Message> waiting_;
};

// Calls `deliver` for each message of `batch`, in order.
template <typename Message, typename Deliver>
void Unbatch(Message& batch, Deliver deliver) {
  const auto later = std::move(*batch.mutable_batched());
  batch.clear_batched();
  deliver(batch);
  for (const Message& message : later) deliver(message);
}

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NET_MESSAGE_BATCHER_H_
