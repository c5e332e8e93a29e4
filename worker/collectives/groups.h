#ifndef WORKER_COLLECTIVES_GROUPS_H_
#define WORKER_COLLECTIVES_GROUPS_H_

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/collectives/gpu_order.h"
#include "worker/collectives/group.h"

namespace muster::worker {

// A process's groups, by their handles. Thread-safe.
class Groups {
 public:
  explicit Groups(Job& job);

  // NCCL wants one order of collectives on a device, across all communicators.
  WorkQueue& gpu_queue() { return gpu_queue_; }
  GpuOrder& gpu_order() { return gpu_order_; }

  absl::StatusOr<muster_group> Add(std::vector<int> ranks);
  muster_group Add(GroupMembers members);
  absl::StatusOr<std::shared_ptr<Group>> Find(muster_group handle);
  absl::StatusOr<std::shared_ptr<Group>> Remove(muster_group handle);

  // The two-rank group for sends from `src` to `dst`, so that no other rank has
  // to connect. Each direction and memory has its own group, and so its own
  // queue.
  absl::StatusOr<std::shared_ptr<Group>> ForTransfer(int src, int dst,
                                                     muster_memory memory);

  void Close(Group& group, muster_memory memory, const Call& call);
  // Requires that no call is under way. Returns the works that must end before
  // the process exits: they deliver what these groups, and freed ones, have
  // sent.
  std::vector<std::shared_ptr<Work>> CloseAll(const Call& call);

 private:
  absl::Status CheckRank(int rank) const;

  Job& job_;
  WorkQueue gpu_queue_;
  GpuOrder gpu_order_;

  std::mutex mutex_;
  std::map<muster_group, std::shared_ptr<Group>> by_handle_;
  // By source, destination and memory.
  std::map<std::array<int, 3>, std::shared_ptr<Group>> pairs_;
  std::vector<std::shared_ptr<Work>> deliveries_;
  std::vector<std::unique_ptr<BackgroundCheck>> checks_;  // of closed groups
  // How many groups have been made of each list of ranks, by the list's hash.
  std::map<uint64_t, uint64_t> times_made_;
};

}  // namespace muster::worker

#endif  // WORKER_COLLECTIVES_GROUPS_H_
