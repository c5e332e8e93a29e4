#ifndef TESTS_DOUBLE_TEST_RANKS_H_
#define TESTS_DOUBLE_TEST_RANKS_H_

// Support for the double's own tests. The test process never loads the double:
// each rank is a child that loads it with its own variables.

#include <pthread.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "worker/nccl/abi/cuda.h"
#include "worker/nccl/abi/nccl.h"

namespace muster::doubles {

void* Symbol(const std::string& name);

// The libraries, loaded as the product loads them.
struct Api {
#define LOAD(prefix, Name)         \
  prefix::Name##Fn* prefix##Name = \
      reinterpret_cast<prefix::Name##Fn*>(Symbol(#prefix #Name))
  LOAD(cuda, GetDeviceCount);
  LOAD(cuda, SetDevice);
  LOAD(cuda, DeviceGetPCIBusId);
  LOAD(cuda, GetLastError);
  LOAD(cuda, Malloc);
  LOAD(cuda, Free);
  LOAD(cuda, MallocHost);
  LOAD(cuda, FreeHost);
  LOAD(cuda, MemcpyAsync);
  LOAD(cuda, PointerGetAttributes);
  LOAD(cuda, StreamCreateWithFlags);
  LOAD(cuda, StreamDestroy);
  LOAD(cuda, StreamQuery);
  LOAD(cuda, StreamWaitEvent);
  LOAD(cuda, StreamBeginCapture);
  LOAD(cuda, EventCreateWithFlags);
  LOAD(cuda, EventRecord);
  LOAD(cuda, EventQuery);
  LOAD(cuda, EventDestroy);
  LOAD(nccl, GetVersion);
  LOAD(nccl, GetUniqueId);
  LOAD(nccl, CommInitRankConfig);
  LOAD(nccl, CommInitRankScalable);
  LOAD(nccl, CommGetAsyncError);
  LOAD(nccl, CommFinalize);
  LOAD(nccl, CommDestroy);
  LOAD(nccl, CommAbort);
  LOAD(nccl, GroupStart);
  LOAD(nccl, GroupEnd);
  LOAD(nccl, AllReduce);
  LOAD(nccl, Reduce);
  LOAD(nccl, AllGather);
  LOAD(nccl, ReduceScatter);
  LOAD(nccl, Broadcast);
  LOAD(nccl, Send);
  LOAD(nccl, Recv);
#undef LOAD
};

// One rank's process. Its helpers make correct use of the double and expect
// success.
struct Rank : Api {
  struct Shared {
    pthread_barrier_t barrier;
    nccl::UniqueId id;
  };

  int rank = 0;
  int size = 0;
  Shared* shared = nullptr;

  // Set by Join. The buffers hold kBufferBytes.
  static constexpr size_t kBufferBytes = 64;
  nccl::Comm comm = nullptr;
  cuda::Stream stream = nullptr;
  char* a = nullptr;
  char* b = nullptr;
  char* pinned = nullptr;

  // These two are for all ranks to call.
  void Barrier() const;
  nccl::UniqueId ShareId(int minter = 0) const;

  // Makes the members above, on the device with this rank's number.
  void Join();
  // Finalizes or aborts `comm`, and frees the rest.
  void Leave() const;
  void AbortAndLeave() const;

  nccl::Comm StartInit(const nccl::UniqueId& id, int as_rank, int of) const;
  nccl::Comm StartScalableInit(std::vector<nccl::UniqueId> ids) const;
  nccl::Comm NewComm() const;
  cuda::Stream NewStream(unsigned flags = cuda::kStreamNonBlocking) const;
  cuda::Event NewEvent() const;
  char* NewBuffer(size_t bytes) const;

  // Polls until the state leaves "in progress".
  nccl::Result Settle(nccl::Comm which) const;
  // Polls until there is an error.
  nccl::Result AwaitError(nccl::Comm which) const;
  void Drain(cuda::Stream which) const;

  // Sums `count` bytes of `a` into `b`.
  nccl::Result Sum(nccl::Comm which, size_t count = 1) const;
  cuda::Error Copy(void* to, const void* from, cuda::Stream on) const;
  void Put(void* to, const std::string& bytes) const;
  std::string Get(const void* from, size_t bytes) const;
};

using Variables = std::map<std::string, std::string>;

// Runs `body` in `size` processes, and returns what the double reported. Fails
// the test if an expectation fails in one of them. A variable named "NAME@1"
// is set for rank 1 alone.
std::string RunRanks(int size, const std::function<void(Rank&)>& body,
                     const Variables& variables = {});

}  // namespace muster::doubles

#endif  // TESTS_DOUBLE_TEST_RANKS_H_
