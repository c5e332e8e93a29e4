// Compares our declarations with NVIDIA's headers, where those are installed.

#include "gtest/gtest.h"
#include "worker/nccl/abi/cuda.h"
#include "worker/nccl/abi/nccl.h"

#ifndef MUSTER_HAVE_CUDA_HEADERS

TEST(AbiTest, NeedsTheRealHeaders) {
  GTEST_SKIP() << "no nccl.h and cuda_runtime_api.h in $CUDA_HOME/include";
}

#else

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <cstddef>
#include <type_traits>

namespace muster {
namespace {

// Real<T>::Type is T with NVIDIA's types in place of ours.
template <typename T>
struct Real {
  using Type = T;
};
template <typename T>
struct Real<T*> {
  using Type = typename Real<T>::Type*;
};
template <typename Result, typename... Arguments>
struct Real<Result(Arguments...)> {
  using Type = typename Real<Result>::Type(typename Real<Arguments>::Type...);
};

#define STANDS_FOR(Ours, Theirs) \
  template <>                    \
  struct Real<Ours> {            \
    using Type = Theirs;         \
  }
STANDS_FOR(cuda::Error, cudaError_t);
STANDS_FOR(cuda::CaptureMode, cudaStreamCaptureMode);
STANDS_FOR(cuda::CaptureStatus, cudaStreamCaptureStatus);
STANDS_FOR(cuda::MemcpyKind, cudaMemcpyKind);
STANDS_FOR(cuda::MemoryType, cudaMemoryType);
STANDS_FOR(cuda::PointerAttributes, cudaPointerAttributes);
STANDS_FOR(nccl::Result, ncclResult_t);
STANDS_FOR(nccl::DataType, ncclDataType_t);
STANDS_FOR(nccl::RedOp, ncclRedOp_t);
STANDS_FOR(nccl::UniqueId, ncclUniqueId);
STANDS_FOR(nccl::Config, ncclConfig_t);

// By a cast, since some of the names are overloaded.
#define EXPECT_SIGNATURE(prefix, Name)                                 \
  EXPECT_TRUE([]<typename Function = Real<prefix::Name##Fn>::Type>() { \
    return requires { static_cast<Function*>(&prefix##Name); };        \
  }())

#define EXPECT_VALUE(ours, theirs)         \
  EXPECT_EQ(sizeof(ours), sizeof(theirs)); \
  EXPECT_EQ(static_cast<int>(ours), static_cast<int>(theirs))

#define EXPECT_FIELD(Ours, ours, theirs)                               \
  EXPECT_EQ(offsetof(Ours, ours), offsetof(Real<Ours>::Type, theirs)); \
  EXPECT_TRUE((std::is_same_v<Real<decltype(Ours::ours)>::Type,        \
                              decltype(Real<Ours>::Type::theirs)>))

TEST(AbiTest, CudaSignatures) {
  EXPECT_SIGNATURE(cuda, GetDeviceCount);
  EXPECT_SIGNATURE(cuda, SetDevice);
  EXPECT_SIGNATURE(cuda, GetDevice);
  EXPECT_SIGNATURE(cuda, DeviceGetPCIBusId);
  EXPECT_SIGNATURE(cuda, GetErrorString);
  EXPECT_SIGNATURE(cuda, GetLastError);
  EXPECT_SIGNATURE(cuda, RuntimeGetVersion);
  EXPECT_SIGNATURE(cuda, Malloc);
  EXPECT_SIGNATURE(cuda, Free);
  EXPECT_SIGNATURE(cuda, MallocHost);
  EXPECT_SIGNATURE(cuda, FreeHost);
  EXPECT_SIGNATURE(cuda, MemcpyAsync);
  EXPECT_SIGNATURE(cuda, PointerGetAttributes);
  EXPECT_SIGNATURE(cuda, StreamCreateWithFlags);
  EXPECT_SIGNATURE(cuda, StreamDestroy);
  EXPECT_SIGNATURE(cuda, StreamQuery);
  EXPECT_SIGNATURE(cuda, StreamWaitEvent);
  EXPECT_SIGNATURE(cuda, StreamIsCapturing);
  EXPECT_SIGNATURE(cuda, StreamBeginCapture);
  EXPECT_SIGNATURE(cuda, StreamEndCapture);
  EXPECT_SIGNATURE(cuda, GraphDestroy);
  EXPECT_SIGNATURE(cuda, ThreadExchangeStreamCaptureMode);
  EXPECT_SIGNATURE(cuda, EventCreateWithFlags);
  EXPECT_SIGNATURE(cuda, EventRecord);
  EXPECT_SIGNATURE(cuda, EventQuery);
  EXPECT_SIGNATURE(cuda, EventDestroy);
}

TEST(AbiTest, CudaValues) {
  EXPECT_VALUE(cuda::Error::kSuccess, cudaSuccess);
  EXPECT_VALUE(cuda::Error::kInvalidValue, cudaErrorInvalidValue);
  EXPECT_VALUE(cuda::Error::kMemoryAllocation, cudaErrorMemoryAllocation);
  EXPECT_VALUE(cuda::Error::kInitializationError, cudaErrorInitializationError);
  EXPECT_VALUE(cuda::Error::kCudartUnloading, cudaErrorCudartUnloading);
  EXPECT_VALUE(cuda::Error::kInvalidMemcpyDirection,
               cudaErrorInvalidMemcpyDirection);
  EXPECT_VALUE(cuda::Error::kInsufficientDriver, cudaErrorInsufficientDriver);
  EXPECT_VALUE(cuda::Error::kNoDevice, cudaErrorNoDevice);
  EXPECT_VALUE(cuda::Error::kInvalidDevice, cudaErrorInvalidDevice);
  EXPECT_VALUE(cuda::Error::kInvalidResourceHandle,
               cudaErrorInvalidResourceHandle);
  EXPECT_VALUE(cuda::Error::kNotReady, cudaErrorNotReady);
  EXPECT_VALUE(cuda::Error::kIllegalAddress, cudaErrorIllegalAddress);
  EXPECT_VALUE(cuda::Error::kSystemNotReady, cudaErrorSystemNotReady);
  EXPECT_VALUE(cuda::Error::kStreamCaptureUnsupported,
               cudaErrorStreamCaptureUnsupported);
  EXPECT_VALUE(cuda::Error::kStreamCaptureInvalidated,
               cudaErrorStreamCaptureInvalidated);
  EXPECT_VALUE(cuda::Error::kStreamCaptureImplicit,
               cudaErrorStreamCaptureImplicit);
  EXPECT_VALUE(cuda::CaptureStatus::kNone, cudaStreamCaptureStatusNone);
  EXPECT_VALUE(cuda::CaptureStatus::kActive, cudaStreamCaptureStatusActive);
  EXPECT_VALUE(cuda::CaptureStatus::kInvalidated,
               cudaStreamCaptureStatusInvalidated);
  EXPECT_VALUE(cuda::CaptureMode::kGlobal, cudaStreamCaptureModeGlobal);
  EXPECT_VALUE(cuda::CaptureMode::kThreadLocal,
               cudaStreamCaptureModeThreadLocal);
  EXPECT_VALUE(cuda::CaptureMode::kRelaxed, cudaStreamCaptureModeRelaxed);
  EXPECT_VALUE(cuda::Error::kUnknown, cudaErrorUnknown);
  EXPECT_VALUE(cuda::MemcpyKind::kHostToHost, cudaMemcpyHostToHost);
  EXPECT_VALUE(cuda::MemcpyKind::kHostToDevice, cudaMemcpyHostToDevice);
  EXPECT_VALUE(cuda::MemcpyKind::kDeviceToHost, cudaMemcpyDeviceToHost);
  EXPECT_VALUE(cuda::MemcpyKind::kDeviceToDevice, cudaMemcpyDeviceToDevice);
  EXPECT_VALUE(cuda::MemcpyKind::kDefault, cudaMemcpyDefault);
  EXPECT_VALUE(cuda::MemoryType::kUnregistered, cudaMemoryTypeUnregistered);
  EXPECT_VALUE(cuda::MemoryType::kHost, cudaMemoryTypeHost);
  EXPECT_VALUE(cuda::MemoryType::kDevice, cudaMemoryTypeDevice);
  EXPECT_VALUE(cuda::MemoryType::kManaged, cudaMemoryTypeManaged);
  EXPECT_VALUE(cuda::kStreamNonBlocking, cudaStreamNonBlocking);
  EXPECT_VALUE(cuda::kEventDisableTiming, cudaEventDisableTiming);
  EXPECT_EQ(cuda::kStreamLegacy, reinterpret_cast<uintptr_t>(cudaStreamLegacy));
  EXPECT_EQ(cuda::kStreamPerThread,
            reinterpret_cast<uintptr_t>(cudaStreamPerThread));
}

TEST(AbiTest, NcclSignatures) {
  EXPECT_SIGNATURE(nccl, GetVersion);
  EXPECT_SIGNATURE(nccl, GetUniqueId);
  EXPECT_SIGNATURE(nccl, GetErrorString);
  EXPECT_SIGNATURE(nccl, GetLastError);
  EXPECT_SIGNATURE(nccl, CommInitRankConfig);
  EXPECT_SIGNATURE(nccl, CommGetAsyncError);
  EXPECT_SIGNATURE(nccl, CommCount);
  EXPECT_SIGNATURE(nccl, CommFinalize);
  EXPECT_SIGNATURE(nccl, CommDestroy);
  EXPECT_SIGNATURE(nccl, CommAbort);
  EXPECT_SIGNATURE(nccl, GroupStart);
  EXPECT_SIGNATURE(nccl, GroupEnd);
  EXPECT_SIGNATURE(nccl, AllReduce);
  EXPECT_SIGNATURE(nccl, Reduce);
  EXPECT_SIGNATURE(nccl, AllGather);
  EXPECT_SIGNATURE(nccl, ReduceScatter);
  EXPECT_SIGNATURE(nccl, Broadcast);
  EXPECT_SIGNATURE(nccl, Send);
  EXPECT_SIGNATURE(nccl, Recv);
#if NCCL_VERSION_CODE >= 22300
  EXPECT_SIGNATURE(nccl, CommInitRankScalable);
#endif
}

TEST(AbiTest, NcclValues) {
  EXPECT_VALUE(nccl::Result::kSuccess, ncclSuccess);
  EXPECT_VALUE(nccl::Result::kUnhandledCudaError, ncclUnhandledCudaError);
  EXPECT_VALUE(nccl::Result::kSystemError, ncclSystemError);
  EXPECT_VALUE(nccl::Result::kInternalError, ncclInternalError);
  EXPECT_VALUE(nccl::Result::kInvalidArgument, ncclInvalidArgument);
  EXPECT_VALUE(nccl::Result::kInvalidUsage, ncclInvalidUsage);
  EXPECT_VALUE(nccl::Result::kRemoteError, ncclRemoteError);
  EXPECT_VALUE(nccl::Result::kInProgress, ncclInProgress);
  EXPECT_VALUE(nccl::DataType::kInt8, ncclInt8);
  EXPECT_VALUE(nccl::DataType::kUint8, ncclUint8);
  EXPECT_VALUE(nccl::DataType::kInt32, ncclInt32);
  EXPECT_VALUE(nccl::DataType::kUint32, ncclUint32);
  EXPECT_VALUE(nccl::DataType::kInt64, ncclInt64);
  EXPECT_VALUE(nccl::DataType::kUint64, ncclUint64);
  EXPECT_VALUE(nccl::DataType::kFloat16, ncclFloat16);
  EXPECT_VALUE(nccl::DataType::kFloat32, ncclFloat32);
  EXPECT_VALUE(nccl::DataType::kFloat64, ncclFloat64);
  EXPECT_VALUE(nccl::DataType::kBfloat16, ncclBfloat16);
  EXPECT_VALUE(nccl::RedOp::kSum, ncclSum);
  EXPECT_VALUE(nccl::RedOp::kProd, ncclProd);
  EXPECT_VALUE(nccl::RedOp::kMax, ncclMax);
  EXPECT_VALUE(nccl::RedOp::kMin, ncclMin);
  EXPECT_VALUE(nccl::RedOp::kAvg, ncclAvg);
  EXPECT_EQ(nccl::VersionCode(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH),
            NCCL_VERSION_CODE);
#if NCCL_VERSION_CODE >= 22400
  EXPECT_VALUE(nccl::DataType::kFloat8e4m3, ncclFloat8e4m3);
  EXPECT_VALUE(nccl::DataType::kFloat8e5m2, ncclFloat8e5m2);
#endif
}

TEST(AbiTest, PointerAttributes) {
  EXPECT_FIELD(cuda::PointerAttributes, type, type);
  EXPECT_FIELD(cuda::PointerAttributes, device, device);
  EXPECT_FIELD(cuda::PointerAttributes, device_pointer, devicePointer);
  EXPECT_FIELD(cuda::PointerAttributes, host_pointer, hostPointer);
  EXPECT_GE(sizeof(cuda::PointerAttributes), sizeof(cudaPointerAttributes));
}

TEST(AbiTest, UniqueId) {
  EXPECT_EQ(sizeof(nccl::UniqueId), sizeof(ncclUniqueId));
  EXPECT_FIELD(nccl::UniqueId, internal, internal);
}

#define EXPECT_SETTING(our_name, their_name)        \
  EXPECT_FIELD(nccl::Config, our_name, their_name); \
  EXPECT_EQ(ours.our_name, theirs.their_name)

TEST(AbiTest, Config) {
  const nccl::Config ours;
  const ncclConfig_t theirs = NCCL_CONFIG_INITIALIZER;
  EXPECT_EQ(ours.size, sizeof(ours));
  EXPECT_FIELD(nccl::Config, size, size);
  EXPECT_FIELD(nccl::Config, version, version);
  EXPECT_SETTING(magic, magic);
  EXPECT_SETTING(blocking, blocking);
#if NCCL_VERSION_CODE >= 22800
  EXPECT_SETTING(cga_cluster_size, cgaClusterSize);
  EXPECT_SETTING(min_ctas, minCTAs);
  EXPECT_SETTING(max_ctas, maxCTAs);
  EXPECT_SETTING(net_name, netName);
  EXPECT_SETTING(split_share, splitShare);
  EXPECT_SETTING(traffic_class, trafficClass);
  EXPECT_SETTING(comm_name, commName);
  EXPECT_SETTING(collnet_enable, collnetEnable);
  EXPECT_SETTING(cta_policy, CTAPolicy);
  EXPECT_SETTING(shrink_share, shrinkShare);
  EXPECT_SETTING(nvls_ctas, nvlsCTAs);
  EXPECT_SETTING(channels_per_net_peer, nChannelsPerNetPeer);
  EXPECT_SETTING(nvlink_centric_sched, nvlinkCentricSched);
#endif
#if NCCL_VERSION_CODE / 100 == 228
  EXPECT_EQ(ours.size, theirs.size);
  EXPECT_EQ(ours.version / 100, theirs.version / 100);
#endif
}

}  // namespace
}  // namespace muster

#endif  // MUSTER_HAVE_CUDA_HEADERS
