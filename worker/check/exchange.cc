#include "worker/check/exchange.h"

#include <cstdint>

#include "absl/strings/str_cat.h"
#include "muster/muster.hpp"
#include "worker/check/own_node.h"

namespace muster::check {
namespace {

void Publish(const std::string& name, const Message& message) {
  // Unlike JSON's text, CBOR takes names that are not UTF-8.
  const std::vector<uint8_t> bytes = Message::to_cbor(message);
  Store().Set(name, bytes);
}

Message Await(const std::string& name) {
  return Message::from_cbor(Store().Wait(name).view());
}

}  // namespace

Message FromRankZero(const std::string& name,
                     const std::function<Message()>& make) {
  if (Rank() != 0) return Await(name);
  Message message = make();
  Publish(name, message);
  return message;
}

Message AwaitNode(const std::string& name, size_t node) {
  return Await(absl::StrCat(name, "/node/", node));
}

std::vector<Message> GatherFromNodes(const std::string& name,
                                     const Message& own) {
  Publish(absl::StrCat(name, "/node/", NodeRank()), own);
  std::vector<Message> all(Rank() == 0 ? NodeCount() : 0);
  for (size_t node = 0; node < all.size(); ++node) {
    all[node] = AwaitNode(name, node);
  }
  return all;
}

std::vector<Message> GatherFromRanks(const std::string& name,
                                     const Message& own) {
  if (LocalRank() != 0) {
    Publish(absl::StrCat(name, "/rank/", Rank()), own);
    return {};
  }
  Message of_node = Message::array({own});
  for (int i = 1; i < LocalWorldSize(); ++i) {
    of_node.push_back(Await(absl::StrCat(name, "/rank/", Rank() + i)));
  }
  std::vector<Message> all;
  for (const Message& ranks : GatherFromNodes(name, of_node)) {
    all.insert(all.end(), ranks.begin(), ranks.end());
  }
  return all;
}

}  // namespace muster::check
