#ifndef WORKER_GLOO_TREE_H_
#define WORKER_GLOO_TREE_H_

#include <gloo/context.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "worker/core/backend.h"

namespace muster::worker {

// A small all-reduce that is safe even if the members differ in their sizes.
// Gloo's own ends the process when more arrives than it expects.
class Tree {
 public:
  static constexpr size_t kMostBytes = size_t{64} << 10;

  // The members that `position` talks to, in order.
  static std::vector<int> Neighbours(int position, int size);

  explicit Tree(gloo::Context& context) : context_(context) {}

  // Returns the sum of the fingerprints, and reduces `terms` in place. The
  // reduced terms are meaningless unless all members passed the same size.
  // Throws as Gloo does.
  uint64_t AllReduce(uint64_t fingerprint, Bytes terms, Reduction reduction);

 private:
  struct Message;

  Message& MessageAt(size_t index);

  gloo::Context& context_;
  // Our own, and then one from each neighbour.
  std::vector<std::shared_ptr<Message>> messages_;
};

}  // namespace muster::worker

#endif  // WORKER_GLOO_TREE_H_
