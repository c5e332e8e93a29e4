#ifndef WORKER_GLOO_SHARED_MEMORY_H_
#define WORKER_GLOO_SHARED_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"
#include "worker/core/backend.h"
#include "worker/core/group_members.h"

namespace muster::worker {

// All-reduce for a group on one machine, which spares the trips through TCP.
// The terms are combined in the members' order. One thread uses it at a time.
class SharedMemory {
 public:
  // All members call this together, and agree through `collectives`. The result
  // is null on all if any is on another machine, or is not `willing`.
  static absl::StatusOr<std::unique_ptr<SharedMemory>> Attach(
      const GroupMembers& members, BasicCollectives& collectives, bool willing);
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  // For an average it only sums; the caller divides. After an error, only
  // destruction is allowed.
  absl::Status AllReduce(ConstBytes input, Bytes output, Reduction reduction,
                         const Call& call);

  // As Tree::AllReduce, for terms of at most MostCompared() bytes.
  absl::StatusOr<uint64_t> CompareAndReduce(uint64_t fingerprint, Bytes terms,
                                            Reduction reduction,
                                            const Call& call);
  size_t MostCompared() const;

 private:
  struct ControlBlock;
  struct FileLocation;

  SharedMemory(const GroupMembers& members, UniqueFd file,
               ControlBlock& control)
      : members_(members), file_(std::move(file)), control_(control) {}

  // Null on any failure.
  static std::unique_ptr<SharedMemory> Create(const GroupMembers& members,
                                              FileLocation& location);
  static std::unique_ptr<SharedMemory> Open(const GroupMembers& members,
                                            const FileLocation& location);
  static std::unique_ptr<SharedMemory> Map(const GroupMembers& members,
                                           UniqueFd file);
  static size_t SizeFor(const GroupMembers& members);

  // That member's slab for the current round.
  std::byte* Slab(int position) const;
  void Combine(size_t offset, const std::byte* own, Bytes result,
               Reduction reduction) const;
  absl::Status ReduceInParts(ConstBytes input, Bytes output,
                             Reduction reduction, const Call& call);

  absl::Status WaitForAll(const Call& call);
  // The first position from `first` on that has yet to reach this step; or -1.
  int FirstLateMember(int first) const;
  absl::Status CheckLateMembers(const Call& call) const;

  const GroupMembers& members_;
  const UniqueFd file_;
  ControlBlock& control_;
  uint64_t step_ = 0;
  uint64_t round_ = 0;
};

}  // namespace muster::worker

#endif  // WORKER_GLOO_SHARED_MEMORY_H_
