#ifndef WORKER_NCCL_ABI_NCCL_H_
#define WORKER_NCCL_ABI_NCCL_H_

// The part of NCCL's binary interface that muster loads at run time. Declared
// here so that the build needs no toolkit; abi_test compares it with the real
// header.

#include <climits>
#include <cstddef>

#include "worker/nccl/abi/cuda.h"

struct ncclComm;

namespace muster::nccl {

using Comm = ncclComm*;

// As ncclGetVersion reports it, from 2.9 on.
constexpr int VersionCode(int major, int minor, int patch) {
  return major * 10000 + minor * 100 + patch;
}

// The first release that has every function below that is not optional.
inline constexpr int kMinimumVersion = VersionCode(2, 14, 0);

enum class Result : int {
  kSuccess = 0,
  kUnhandledCudaError = 1,
  kSystemError = 2,
  kInternalError = 3,
  kInvalidArgument = 4,
  kInvalidUsage = 5,
  kRemoteError = 6,
  kInProgress = 7,
};

enum class DataType : int {
  kInt8 = 0,
  kUint8 = 1,
  kInt32 = 2,
  kUint32 = 3,
  kInt64 = 4,
  kUint64 = 5,
  kFloat16 = 6,
  kFloat32 = 7,
  kFloat64 = 8,
  kBfloat16 = 9,
  kFloat8e4m3 = 10,  // From 2.24.
  kFloat8e5m2 = 11,  // From 2.24.
};

enum class RedOp : int { kSum = 0, kProd = 1, kMax = 2, kMin = 3, kAvg = 4 };

inline constexpr size_t kUniqueIdBytes = 128;

// Whoever knows an id can join its communicator: never log one.
struct UniqueId {
  char internal[kUniqueIdBytes];
};

inline constexpr unsigned kConfigMagic = 0xcafebeef;
inline constexpr int kConfigUnset = INT_MIN;

// NCCL 2.28's ncclConfig_t; `Config{}` is NCCL_CONFIG_INITIALIZER. `size` and
// `version` describe this struct, not the loaded library, which uses them to
// decide how much to read.
struct Config {
  size_t size = sizeof(Config);
  unsigned magic = kConfigMagic;
  unsigned version = VersionCode(2, 28, 9);
  int blocking = kConfigUnset;
  int cga_cluster_size = kConfigUnset;
  int min_ctas = kConfigUnset;
  int max_ctas = kConfigUnset;
  const char* net_name = nullptr;
  int split_share = kConfigUnset;
  int traffic_class = kConfigUnset;
  const char* comm_name = nullptr;
  int collnet_enable = kConfigUnset;
  int cta_policy = kConfigUnset;
  int shrink_share = kConfigUnset;
  int nvls_ctas = kConfigUnset;
  int channels_per_net_peer = kConfigUnset;
  int nvlink_centric_sched = kConfigUnset;
};

// XFn is the type of the symbol ncclX.
using GetVersionFn = Result(int* version);
using GetUniqueIdFn = Result(UniqueId* id);
using GetErrorStringFn = const char*(Result result);
using GetLastErrorFn = const char*(Comm comm);

using CommInitRankConfigFn = Result(Comm* comm, int size, UniqueId id, int rank,
                                    Config* config);
// Optional, from 2.23. Each id serves a block of ranks, larger blocks first.
using CommInitRankScalableFn = Result(Comm* comm, int size, int rank,
                                      int id_count, UniqueId* ids,
                                      Config* config);
using CommGetAsyncErrorFn = Result(Comm comm, Result* state);
using CommCountFn = Result(Comm comm, int* size);
using CommFinalizeFn = Result(Comm comm);
using CommDestroyFn = Result(Comm comm);
using CommAbortFn = Result(Comm comm);

using GroupStartFn = Result();
using GroupEndFn = Result();

using AllReduceFn = Result(const void* send, void* recv, size_t count,
                           DataType type, RedOp op, Comm comm,
                           cuda::Stream stream);
using ReduceFn = Result(const void* send, void* recv, size_t count,
                        DataType type, RedOp op, int root, Comm comm,
                        cuda::Stream stream);
using AllGatherFn = Result(const void* send, void* recv, size_t send_count,
                           DataType type, Comm comm, cuda::Stream stream);
using ReduceScatterFn = Result(const void* send, void* recv, size_t recv_count,
                               DataType type, RedOp op, Comm comm,
                               cuda::Stream stream);
using BroadcastFn = Result(const void* send, void* recv, size_t count,
                           DataType type, int root, Comm comm,
                           cuda::Stream stream);
using SendFn = Result(const void* send, size_t count, DataType type, int peer,
                      Comm comm, cuda::Stream stream);
using RecvFn = Result(void* recv, size_t count, DataType type, int peer,
                      Comm comm, cuda::Stream stream);

}  // namespace muster::nccl

#endif  // WORKER_NCCL_ABI_NCCL_H_
