#include "worker/gloo/tree.h"

#include <gloo/transport/unbound_buffer.h>
#include <gloo/types.h>

#include <algorithm>
#include <array>

#include "worker/gloo/reduce.h"

namespace muster::worker {
namespace {

constexpr int kChildren = 4;

using Buffer = std::unique_ptr<gloo::transport::UnboundBuffer>;

}  // namespace

struct Tree::Message {
  uint64_t sum = 0;
  std::array<std::byte, kMostBytes> terms{};
};

std::vector<int> Tree::Neighbours(int position, int size) {
  std::vector<int> neighbours;
  if (position > 0) neighbours.push_back((position - 1) / kChildren);
  const int first = position * kChildren + 1;
  for (int child = first; child < std::min(first + kChildren, size); ++child) {
    neighbours.push_back(child);
  }
  return neighbours;
}

Tree::Message& Tree::MessageAt(size_t index) {
  while (messages_.size() <= index) {
    messages_.push_back(std::make_shared<Message>());
  }
  return *messages_[index];
}

uint64_t Tree::AllReduce(uint64_t fingerprint, Bytes terms,
                         Reduction reduction) {
  const uint64_t slot = gloo::Slot::build(gloo::kAlltoallSlotPrefix, 2);
  const std::vector<int> peers = Neighbours(context_.rank, context_.size);
  const size_t first_child = context_.rank > 0 ? 1 : 0;
  // All at once: Gloo sends nothing before it has heard of the receive.
  std::vector<Buffer> incoming;
  for (size_t i = 0; i < peers.size(); ++i) {
    incoming.push_back(
        context_.createUnboundBuffer(&MessageAt(i + 1), sizeof(Message)));
    incoming.back()->recv(peers[i], slot);
  }

  Message* result = &MessageAt(0);
  result->sum = fingerprint;
  std::ranges::copy(terms, result->terms.begin());
  for (size_t i = first_child; i < peers.size(); ++i) {
    incoming[i]->waitRecv();
    const Message& child = MessageAt(i + 1);
    result->sum += child.sum;
    FindReducer(reduction.dtype, reduction.op)(
        result->terms.data(), result->terms.data(), child.terms.data(),
        terms.size() / ElementSize(reduction.dtype));
  }

  std::vector<Buffer> outgoing;
  const auto send = [&](int peer) {
    outgoing.push_back(context_.createUnboundBuffer(
        result, offsetof(Message, terms) + terms.size()));
    outgoing.back()->send(peer, slot);
  };
  if (first_child > 0) {
    send(peers[0]);
    incoming[0]->waitRecv();
    result = &MessageAt(1);
  }
  for (size_t i = first_child; i < peers.size(); ++i) send(peers[i]);
  for (const Buffer& buffer : outgoing) buffer->waitSend();
  std::copy_n(result->terms.begin(), terms.size(), terms.begin());
  return result->sum;
}

}  // namespace muster::worker
