#ifndef WORKER_GLOO_SHARED_MEMORY_H_
#define WORKER_GLOO_SHARED_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"
#include "worker/core/backend.h"
#include "worker/core/team.h"

namespace muster::worker {

// All-reduce for a team on one machine, which spares the trips through TCP. The
// terms are combined in the members' order. One thread uses it at a time.
class SharedMemory {
 public:
  // All members call this together, and agree through `collectives`. The result
  // is null on all if any is on another machine, or is not `willing`.
  static absl::StatusOr<std::unique_ptr<SharedMemory>> Attach(const Team& team,
                                                              Carrier& carrier,
                                                              bool willing);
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
  struct Board;
  struct Offer;

  SharedMemory(const Team& team, UniqueFd file, Board& board)
      : team_(team), file_(std::move(file)), board_(board) {}

  // Null on any failure.
  static std::unique_ptr<SharedMemory> Create(const Team& team, Offer& offer);
  static std::unique_ptr<SharedMemory> Open(const Team& team,
                                            const Offer& offer);
  static std::unique_ptr<SharedMemory> Map(const Team& team, UniqueFd file);
  static size_t SizeFor(const Team& team);

  // That member's slab for the current round.
  std::byte* Slab(int position) const;
  void Combine(size_t offset, const std::byte* own, Bytes result,
               Reduction reduction) const;
  absl::Status ReduceInParts(ConstBytes input, Bytes output,
                             Reduction reduction, const Call& call);

  absl::Status WaitForAll(const Call& call);
  // The first position from `first` on that has yet to reach this step; or -1.
  int Latecomer(int first) const;
  absl::Status CheckLatecomers(const Call& call) const;

  const Team& team_;
  const UniqueFd file_;
  Board& board_;
  uint64_t step_ = 0;
  uint64_t round_ = 0;
};

}  // namespace muster::worker

#endif  // WORKER_GLOO_SHARED_MEMORY_H_
