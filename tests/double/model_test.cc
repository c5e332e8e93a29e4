// Correct use of the double: what it computes, and that it reports nothing.

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <future>
#include <thread>
#include <utility>

#include "gtest/gtest.h"
#include "tests/double/interfaces.h"
#include "tests/double/reduce.h"
#include "tests/double/test_ranks.h"

namespace muster::doubles {
namespace {

using cuda::Error;
using nccl::DataType;
using nccl::RedOp;
using nccl::Result;

const std::string kPoisonByte = "\xfd";

void ExpectClean(int size, const std::function<void(Rank&)>& body,
                 const Variables& variables = {}) {
  EXPECT_EQ(RunRanks(size, body, variables), "");
}

template <typename T>
T ReduceValues(DataType type, RedOp op, std::initializer_list<T> values) {
  std::vector<std::string> parts;
  for (const T& value : values) {
    parts.emplace_back(reinterpret_cast<const char*>(&value), sizeof(T));
  }
  T result = {};
  std::memcpy(&result, ReduceParts(parts, type, op).data(), sizeof(T));
  return result;
}

TEST(ReduceTest, RoundsAsNcclDoes) {
  using enum DataType;
  using enum RedOp;
  EXPECT_EQ(ReduceValues<uint8_t>(kUint8, kSum, {200, 100}), 44);
  EXPECT_EQ(ReduceValues<uint8_t>(kUint8, kAvg, {200, 100}), 22);
  EXPECT_EQ(ReduceValues<int32_t>(kInt32, kAvg, {-3, -4}), -3);
  EXPECT_EQ(ReduceValues<int64_t>(kInt64, kMin, {2, -5, 1}), -5);
  EXPECT_EQ(ReduceValues<uint64_t>(kUint64, kMax, {1, ~0UL}), ~0UL);
  EXPECT_EQ(ReduceValues<double>(kFloat64, kProd, {1.5, -2}), -3);
  // Scaled before the sum, so it does not overflow.
  EXPECT_EQ(ReduceValues<float>(kFloat32, kAvg, {3e38F, 3e38F}), 3e38F);
  // 1 + 2 = 3; 2048 + 1 ties to even; the largest doubles to infinity.
  EXPECT_EQ(ReduceValues<uint16_t>(kFloat16, kSum, {0x3c00, 0x4000}), 0x4200);
  EXPECT_EQ(ReduceValues<uint16_t>(kFloat16, kSum, {0x6800, 0x3c00}), 0x6800);
  EXPECT_EQ(ReduceValues<uint16_t>(kFloat16, kSum, {0x7bff, 0x7bff}), 0x7c00);
  EXPECT_EQ(ReduceValues<uint16_t>(kFloat16, kSum, {0x0001, 0x8003}), 0x8002);
  // 5 * bf16(1/3) is 1.671875, where bf16(5/3) would be 1.6640625.
  EXPECT_EQ(ReduceValues<uint16_t>(kBfloat16, kAvg, {0x40a0, 0, 0}), 0x3fd6);
  EXPECT_EQ(ReduceValues<uint8_t>(kFloat8e4m3, kSum, {0x38, 0x38}), 0x40);
  EXPECT_EQ(ReduceValues<uint8_t>(kFloat8e5m2, kSum, {0x7b, 0x7b}), 0x7b);
}

TEST(InterfacesTest, FollowNcclsOrder) {
  const std::vector<std::string> all = {"virbr0", "lo",   "docker0",
                                        "eth10",  "eth1", "ib0"};
  const std::array<size_t, 6> best_of_first = {0, 1, 2, 3, 3, 5};
  for (int count = 1; count <= 6; ++count) {
    EXPECT_EQ(ChooseInterface({all.begin(), all.begin() + count}, ""),
              best_of_first[count - 1]);
  }
  EXPECT_EQ(ChooseInterface(all, "wlan,eth1"), 3);
  EXPECT_EQ(ChooseInterface(all, "=eth1"), 4);
  EXPECT_EQ(ChooseInterface(all, "^v,l"), 2);
  EXPECT_EQ(ChooseInterface(all, "^=virbr0,l"), 1);
  EXPECT_EQ(ChooseInterface(all, "wlan"), std::nullopt);
}

void Communicate(Rank& r) {
  r.Join();
  r.Put(r.a, {static_cast<char>(r.rank + 1), 10});
  EXPECT_EQ(r.Sum(r.comm, 2), Result::kSuccess);
  EXPECT_EQ(r.Get(r.b, 2), std::string({6, 30}));

  r.ncclBroadcast(r.rank == 2 ? r.a : nullptr, r.b, 1, DataType::kInt8, 2,
                  r.comm, r.stream);
  r.Settle(r.comm);
  EXPECT_EQ(r.Get(r.b, 1), "\3");

  // All to all, in nested groups and with itself.
  r.ncclGroupStart();
  for (int peer = 0; peer < r.size; ++peer) {
    r.ncclGroupStart();
    r.ncclSend(r.a, 1, DataType::kInt8, peer, r.comm, r.stream);
    r.ncclRecv(r.b + peer, 1, DataType::kInt8, peer, r.comm, r.stream);
    EXPECT_EQ(r.ncclGroupEnd(), Result::kSuccess);
  }
  r.ncclGroupEnd();
  r.Settle(r.comm);
  EXPECT_EQ(r.Get(r.b, 3), "\1\2\3");
  r.Leave();
}

TEST(ModelTest, CollectivesCrossProcesses) {
  for (const char* seed : {"1", "2", "3"}) {
    ExpectClean(3, Communicate, {{"DOUBLE_SEED", seed}});
  }
  ExpectClean(3, Communicate, {{"NCCL_COMM_BLOCKING", "1"}});
}

TEST(ModelTest, ReduceWritesOnTheRootAlone) {
  ExpectClean(3, [](Rank& r) {
    r.Join();
    r.Put(r.a, {static_cast<char>(r.rank + 1)});
    r.ncclReduce(r.a, r.rank == 0 ? nullptr : r.a, 1, {}, RedOp::kSum, 1,
                 r.comm, r.stream);
    r.Settle(r.comm);
    EXPECT_EQ(r.Get(r.a, 1)[0], r.rank == 1 ? 6 : r.rank + 1);
    r.Leave();
  });
}

TEST(ModelTest, SharesAreGatheredAndScatteredAlsoInPlace) {
  ExpectClean(3, [](Rank& r) {
    r.Join();
    const auto own = static_cast<char>(r.rank + 1);
    for (char* share : {r.a, r.b + ptrdiff_t{2} * r.rank}) {
      r.Put(r.b, "------");
      r.Put(share, {own, 10});
      r.ncclAllGather(share, r.b, 2, {}, r.comm, r.stream);
      r.Settle(r.comm);
      EXPECT_EQ(r.Get(r.b, 6), std::string({1, 10, 2, 10, 3, 10}));
      r.ncclReduceScatter(r.b, share, 2, {}, RedOp::kSum, r.comm, r.stream);
      r.Settle(r.comm);
      EXPECT_EQ(r.Get(share, 2), std::string({static_cast<char>(3 * own), 30}));
    }
    r.Leave();
  });
}

TEST(ModelTest, SeveralIdsMakeOneCommunicator) {
  ExpectClean(5, [](Rank& r) {
    r.Join();
    r.Put(r.a, {1});
    for (const std::vector<int>& minters :
         {std::vector{0}, {0, 3}, {0, 2, 4}, {0, 1, 2, 3, 4}}) {
      std::vector<nccl::UniqueId> ids;
      ids.reserve(minters.size());
      for (const int minter : minters) ids.push_back(r.ShareId(minter));
      nccl::Comm comm = r.StartScalableInit(ids);
      EXPECT_EQ(r.Settle(comm), Result::kSuccess);
      r.Sum(comm);
      EXPECT_EQ(r.Get(r.b, 1)[0], 5);
      r.ncclCommDestroy(comm);
    }
    r.Leave();
  });
  ExpectClean(1,
              [](Rank& r) { EXPECT_EQ(r.ncclCommInitRankScalable, nullptr); },
              {{"DOUBLE_NCCL_VERSION", "22203"}});
}

TEST(ModelTest, ThreadsTakeTurnsAndEventsCrossThem) {
  ExpectClean(2, [](Rank& r) {
    r.Join();
    cuda::Stream callers = r.NewStream();
    for (const char value : {1, 2}) {
      cuda::Event before = r.NewEvent();
      cuda::Event after = r.NewEvent();
      r.Copy(r.a, &value, callers);
      r.cudaEventRecord(before, callers);
      std::thread([&] {
        r.cudaStreamWaitEvent(r.stream, before, 0);
        r.cudaEventDestroy(before);
        r.Sum(r.comm);
        r.cudaEventRecord(after, r.stream);
      }).join();
      r.cudaStreamWaitEvent(callers, after, 0);
      r.cudaEventDestroy(after);
      r.Copy(r.pinned, r.b, callers);
      r.Drain(callers);
      EXPECT_EQ(r.pinned[0], 2 * value);
    }
    r.cudaStreamDestroy(callers);
    r.Leave();
  });
}

TEST(ModelTest, LargeSendOutlivesItsSender) {
  ExpectClean(2, [](Rank& r) {
    r.Join();
    const std::string data = std::string(16 << 20, 'x') + "end";
    char* buffer = r.NewBuffer(data.size());
    if (r.rank == 0) {
      r.Put(buffer, data);
      r.ncclSend(buffer, data.size(), DataType::kInt8, 1, r.comm, r.stream);
    } else {
      r.ncclRecv(buffer, data.size(), DataType::kInt8, 0, r.comm, r.stream);
    }
    r.Settle(r.comm);
    EXPECT_TRUE(r.Get(buffer, data.size()) == data);
    r.cudaFree(buffer);
    r.AbortAndLeave();
  });
}

TEST(ModelTest, LargeSendWaitsAndASlowPeerIsNoDeadlock) {
  const auto body = [](Rank& r) {
    r.Join();
    if (r.rank == 0) {
      EXPECT_EQ(r.ncclSend(r.a, 1, DataType::kInt8, 1, r.comm, r.stream),
                Result::kInProgress);
      r.Settle(r.comm);
      // Nothing must happen, so there is no event to wait for.
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      EXPECT_EQ(r.cudaStreamQuery(r.stream), Error::kNotReady);
    }
    r.Barrier();
    if (r.rank == 1) r.ncclRecv(r.b, 1, DataType::kInt8, 0, r.comm, r.stream);
    r.Settle(r.comm);
    r.Leave();
  };
  ExpectClean(2, body, {{"DOUBLE_SEND_BUFFER", "1"}});
}

// Rank 0's send ends before rank 1 has posted its recv.
void SendFirst(Rank& r) {
  r.Join();
  if (r.rank == 0) {
    r.Put(r.a, "x");
    r.ncclSend(r.a, 1, DataType::kInt8, 1, r.comm, r.stream);
    r.Settle(r.comm);
    r.Drain(r.stream);
    r.ncclCommFinalize(r.comm);
    r.Settle(r.comm);
  }
  r.Barrier();
}

TEST(ModelTest, SmallSendIsBufferedUntilDestroy) {
  const auto body = [](Rank& r) {
    SendFirst(r);
    if (r.rank == 0) _exit(static_cast<int>(r.ncclCommDestroy(r.comm)));
    r.ncclRecv(r.b, 1, DataType::kInt8, 0, r.comm, r.stream);
    r.Settle(r.comm);
    EXPECT_EQ(r.Get(r.b, 1), "x");
    r.Leave();
  };
  ExpectClean(2, body, {{"NCCL_HOSTID@1", "other"}});
}

TEST(ModelTest, AbortStopsKernelsButWaitsForTheNodesOtherRanks) {
  ExpectClean(2, [](Rank& r) {
    r.Join();
    if (r.rank == 1) {
      r.Barrier();
      return r.AbortAndLeave();
    }
    r.Sum(r.comm);
    auto abort = std::async(std::launch::async, r.ncclCommAbort,
                            std::exchange(r.comm, nullptr));
    r.Drain(r.stream);
    // Nothing must happen, so there is no event to wait for.
    EXPECT_EQ(abort.wait_for(std::chrono::milliseconds(200)),
              std::future_status::timeout);
    r.Barrier();
    EXPECT_EQ(abort.get(), Result::kSuccess);
    r.AbortAndLeave();
  });
}

TEST(ModelTest, ResultsAreHiddenUntilObserved) {
  ExpectClean(2, [](Rank& r) {
    r.Join();
    r.pinned[1] = 0;
    if (r.rank == 0) {
      r.Put(r.a, "x");
      r.Copy(r.pinned + 1, r.a, r.stream);
      r.Copy(r.a + 1, r.pinned + 1, r.stream);
    }
    r.Sum(r.comm);
    // Rank 1's result proves that rank 0's copies have run.
    if (r.rank == 1) r.Drain(r.stream);
    r.Barrier();
    if (r.rank == 0) {
      // Takes the double's lock. TSan sees no order through another process.
      r.cudaSetDevice(0);
      EXPECT_EQ(r.pinned[1], kPoisonByte[0]);
      EXPECT_EQ(r.Get(r.a, 3), "xx" + kPoisonByte);
      EXPECT_EQ(r.pinned[1], 'x');
    }
    r.Leave();
  });
}

TEST(ModelTest, EventsAndTheLegacyStreamGiveOrder) {
  ExpectClean(1, [](Rank& r) {
    r.Join();
    cuda::Stream blocking = r.NewStream(0);
    cuda::Event event = r.NewEvent();
    EXPECT_EQ(r.cudaEventQuery(event), Error::kSuccess);
    r.Copy(r.a, "x", blocking);
    r.Copy(r.b, r.a, nullptr);
    r.cudaEventRecord(event, nullptr);
    r.cudaStreamWaitEvent(r.stream, event, 0);
    EXPECT_EQ(r.Get(r.b, 1), "x");
    r.cudaEventDestroy(event);
    r.cudaStreamDestroy(blocking);
    r.Leave();
  });
}

TEST(ModelTest, DevicePointersFaultOnTheHost) {
  ExpectClean(1, [](Rank& r) {
    r.Join();
    cuda::PointerAttributes attributes;
    r.cudaPointerGetAttributes(&attributes, r.a + 1);
    EXPECT_EQ(attributes.type, cuda::MemoryType::kDevice);
    r.cudaPointerGetAttributes(&attributes, r.pinned);
    EXPECT_EQ(attributes.type, cuda::MemoryType::kHost);
    r.cudaPointerGetAttributes(&attributes, &r);
    EXPECT_EQ(attributes.type, cuda::MemoryType::kUnregistered);
    // The kernel answers a fault with an error instead of a signal.
    EXPECT_EQ(access(r.a, F_OK), -1);
    EXPECT_EQ(errno, EFAULT);
    r.Leave();
  });
}

TEST(ModelTest, DeadPeerIsAnError) {
  ExpectClean(2, [](Rank& r) {
    r.Join();
    r.Barrier();
    if (r.rank == 1) _exit(0);
    r.Put(r.b, "x");
    r.Sum(r.comm);
    EXPECT_EQ(r.AwaitError(r.comm), Result::kRemoteError);
    EXPECT_EQ(r.cudaStreamQuery(r.stream), Error::kNotReady);
    r.ncclCommAbort(std::exchange(r.comm, nullptr));
    EXPECT_EQ(r.cudaStreamQuery(r.stream), Error::kSuccess);
    EXPECT_EQ(r.Get(r.b, 1), kPoisonByte);
    r.AbortAndLeave();
  });
}

TEST(ModelTest, DeadPeerIsAHang) {
  const auto body = [](Rank& r) {
    r.Join();
    if (r.rank == 1) r.AbortAndLeave();
    r.Barrier();
    if (r.rank == 1) return;
    r.Sum(r.comm);
    // Nothing must happen, so there is no event to wait for.
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    EXPECT_EQ(r.Settle(r.comm), Result::kSuccess);
    EXPECT_EQ(r.cudaStreamQuery(r.stream), Error::kNotReady);
    r.AbortAndLeave();
  };
  ExpectClean(2, body,
              {{"DOUBLE_PEER_DEATH", "hang"}, {"NCCL_HOSTID@1", "other"}});
}

TEST(ModelTest, AbortWorksInProgressAndCanHang) {
  ExpectClean(1, [](Rank& r) {
    r.Join();
    r.ncclAllReduce(r.a, r.a, 1, {}, {}, r.comm, r.stream);
    r.AbortAndLeave();
  });
  const auto hang = [](Rank& r) {
    r.Join();
    std::signal(SIGALRM, [](int) { _exit(0); });
    ualarm(200'000, 0);
    r.ncclCommAbort(r.comm);
    ADD_FAILURE() << "the abort returned";
  };
  ExpectClean(1, hang, {{"DOUBLE_ABORT", "hang"}});
}

TEST(ModelTest, IdIsSingleUse) {
  ExpectClean(2, [](Rank& r) {
    const nccl::UniqueId id = r.ShareId();
    for (int turn = 0; turn < 2; r.Barrier(), ++turn) {
      if (turn != r.rank) continue;
      nccl::Comm comm = r.StartInit(id, 0, 1);
      EXPECT_EQ(r.Settle(comm),
                turn == 0 ? Result::kSuccess : Result::kRemoteError);
      r.ncclCommAbort(comm);
    }
  });
}

TEST(ModelTest, IdDiesWithItsMinter) {
  ExpectClean(1, [](Rank& r) {
    const pid_t minter = fork();
    if (minter == 0) _exit(static_cast<int>(r.ncclGetUniqueId(&r.shared->id)));
    waitpid(minter, nullptr, 0);
    nccl::Comm comm = r.StartInit(r.shared->id, 0, 1);
    EXPECT_EQ(r.Settle(comm), Result::kRemoteError);
    r.ncclCommAbort(comm);
  });
}

TEST(ModelTest, HostIdLetsRanksShareAGpu) {
  ExpectClean(2, [](Rank& r) { r.ncclCommDestroy(r.NewComm()); },
              {{"NCCL_HOSTID@1", "other"}});
}

TEST(SettingsTest, VisibleDevicesApplyToCudaAlone) {
  const auto body = [](Rank& r) {
    int count = 0;
    r.cudaGetDeviceCount(&count);
    EXPECT_EQ(count, 2);
    char id[16] = {};
    r.cudaDeviceGetPCIBusId(id, sizeof(id), 1);
    EXPECT_STREQ(id, "0000:1A:00.0");
    EXPECT_EQ(r.cudaSetDevice(2), Error::kInvalidDevice);
    EXPECT_EQ(r.cudaGetLastError(), Error::kInvalidDevice);
    EXPECT_EQ(r.cudaGetLastError(), Error::kSuccess);

    const auto nvml = [](const char* name, auto... arguments) {
      using Function = int(decltype(arguments)...);
      return reinterpret_cast<Function*>(Symbol(name))(arguments...);
    };
    EXPECT_EQ(nvml("nvmlDeviceGetCount_v2", &count), 1) << "uninitialized";
    nvml("nvmlInit_v2");
    nvml("nvmlDeviceGetCount_v2", &count);
    EXPECT_EQ(count, 12);
    void* device = nullptr;
    nvml("nvmlDeviceGetHandleByIndex_v2", 10, &device);
    alignas(int) char text[96] = {};
    nvml("nvmlDeviceGetUUID", device, +text, 96);
    EXPECT_STREQ(text, "GPU-a000000a-0000-0000-0000-000000000000");
    nvml("nvmlDeviceGetPciInfo_v3", device, +text);
    EXPECT_STREQ(text + 36, "00000000:1A:00.0");
  };
  ExpectClean(
      1, body,
      {{"DOUBLE_GPUS", "12"}, {"CUDA_VISIBLE_DEVICES", "3,GPU-a000000a,-1,1"}});
}

TEST(SettingsTest, NoDriverLeavesOutputsUnwritten) {
  const auto body = [](Rank& r) {
    int count = -7;
    EXPECT_EQ(r.cudaGetDeviceCount(&count), Error::kInsufficientDriver);
    EXPECT_EQ(count, -7);
    EXPECT_EQ(r.ncclCommInitRankConfig(&r.comm, 1, {}, 0, nullptr),
              Result::kUnhandledCudaError);
    EXPECT_EQ(r.comm, nullptr);
  };
  ExpectClean(1, body, {{"DOUBLE_GPUS", "0"}});
}

TEST(SettingsTest, ChooseVersionSymbolsInterfaceAndFailure) {
  const auto body = [](Rank& r) {
    int version = 0;
    r.ncclGetVersion(&version);
    EXPECT_EQ(version, 21304);
    EXPECT_EQ(r.ncclCommFinalize, nullptr);
    EXPECT_EQ(r.ncclSend, nullptr);
    EXPECT_EQ(r.ncclGetUniqueId(&r.shared->id), Result::kInvalidUsage);
    EXPECT_EQ(r.cudaSetDevice(0), Error::kSuccess);
    EXPECT_EQ(r.cudaSetDevice(0), Error::kUnknown);
    EXPECT_EQ(r.cudaSetDevice(0), Error::kSuccess);
  };
  ExpectClean(1, body,
              {{"DOUBLE_NCCL_VERSION", "21304"},
               {"DOUBLE_MISSING", "ncclSend"},
               {"NCCL_SOCKET_IFNAME", "=absent"},
               {"DOUBLE_FAIL", "cudaSetDevice:2"}});
}

TEST(SettingsTest, InjectedFailureSticksToTheCommunicator) {
  const auto body = [](Rank& r) {
    r.Join();
    EXPECT_EQ(r.Sum(r.comm), Result::kSuccess);
    EXPECT_EQ(r.Sum(r.comm), Result::kSystemError);
    EXPECT_EQ(r.Sum(r.comm), Result::kSystemError);
    r.AbortAndLeave();
  };
  ExpectClean(1, body, {{"DOUBLE_FAIL", "ncclAllReduce:2"}});
}

}  // namespace
}  // namespace muster::doubles
