// Every rejection of the double fires.

#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/double/test_ranks.h"

namespace muster::doubles {
namespace {

using nccl::DataType;
using nccl::RedOp;
using nccl::Result;
using testing::HasSubstr;

struct Misuse {
  const char* report;
  void (*body)(Rank& r);
};

// Commits each misuse on a fresh job whose ranks have joined.
void ExpectEach(int size, const std::vector<Misuse>& misuses,
                const Variables& variables = {{"DOUBLE_SEND_BUFFER", "0"}}) {
  for (const Misuse& misuse : misuses) {
    SCOPED_TRACE(misuse.report);
    const auto body = [&](Rank& r) {
      r.Join();
      misuse.body(r);
      r.Barrier();
    };
    EXPECT_THAT(RunRanks(size, body, variables), HasSubstr(misuse.report));
  }
}

void SumInts(const Rank& r, const void* from, void* to, size_t count) {
  EXPECT_EQ(r.ncclAllReduce(from, to, count, DataType::kInt32, RedOp::kSum,
                            r.comm, r.stream),
            Result::kInvalidArgument);
  EXPECT_EQ(r.Settle(r.comm), Result::kInvalidArgument);
}

// Leaves `comm` in progress, or adds to the open group.
void StartSum(const Rank& r, nccl::Comm comm, char* buffer) {
  r.ncclAllReduce(buffer, buffer, 1, {}, {}, comm, r.stream);
}

void InitWith(Rank& r, nccl::Config config) {
  EXPECT_EQ(r.ncclCommInitRankConfig(&r.comm, 1, r.ShareId(), 0, &config),
            Result::kInvalidArgument);
}

// The root's only sign of life is its report.
void AwaitReport() {
  const char* dir = getenv("DOUBLE_REPORT_DIR");
  while (true) {
    for (const auto& file : std::filesystem::directory_iterator(dir)) {
      if (file.file_size() > 0) return;
    }
    std::this_thread::yield();
  }
}

void Finalize(const Rank& r) {
  r.ncclCommFinalize(r.comm);
  r.Settle(r.comm);
}

void ExpectInvalidUsage(const Rank& r, nccl::Comm comm) {
  EXPECT_EQ(r.AwaitError(comm), Result::kInvalidUsage);
}

TEST(MisuseTest, Buffers) {
  const std::vector<Misuse> misuses = {
      {"pageable buffer",
       [](Rank& r) {
         int host = 0;
         SumInts(r, &host, r.b, 1);
       }},
      {"null buffer", [](Rank& r) { SumInts(r, nullptr, r.b, 1); }},
      {"freed buffer",
       [](Rank& r) {
         r.cudaFree(r.a);
         SumInts(r, r.a, r.b, 1);
       }},
      {"buffer is on another device",
       [](Rank& r) {
         r.cudaSetDevice(1);
         SumInts(r, r.NewBuffer(4), r.b, 1);
       }},
      {"misaligned buffer", [](Rank& r) { SumInts(r, r.a + 1, r.b, 1); }},
      {"too short", [](Rank& r) { SumInts(r, r.a, r.b + 4, 16); }},
      {"not in place", [](Rank& r) { SumInts(r, r.a, r.a + 4, 2); }},
      {"wrong copy direction",
       [](Rank& r) {
         r.cudaMemcpyAsync(r.pinned, r.a, 1, cuda::MemcpyKind::kHostToDevice,
                           r.stream);
       }},
      {"buffers overlap", [](Rank& r) { r.Copy(r.a, r.a, r.stream); }},
      {"double free",
       [](Rank& r) {
         r.cudaFree(r.a);
         r.cudaFree(r.a);
       }},
      {"matching allocator", [](Rank& r) { r.cudaFree(r.pinned); }},
  };
  ExpectEach(1, misuses);
}

TEST(MisuseTest, BuffersWithAShareForEachRank) {
  const std::vector<Misuse> misuses = {
      {"ncclAllGather: buffer is too short",
       [](Rank& r) { r.ncclAllGather(r.a, r.b, 33, {}, r.comm, r.stream); }},
      {"ncclReduceScatter: buffer is too short",
       [](Rank& r) {
         r.ncclReduceScatter(r.a, r.b, 33, {}, {}, r.comm, r.stream);
       }},
      {"ncclAllGather: buffers overlap",
       [](Rank& r) {
         r.ncclAllGather(r.a + 1 - r.rank, r.a, 1, {}, r.comm, r.stream);
       }},
      {"ncclReduceScatter: buffers overlap",
       [](Rank& r) {
         r.ncclReduceScatter(r.a, r.a + 1 - r.rank, 1, {}, {}, r.comm,
                             r.stream);
       }},
      {"ncclReduce: null buffer",
       [](Rank& r) {
         r.ncclReduce(r.a, nullptr, 1, {}, {}, r.rank, r.comm, r.stream);
       }},
      {"ncclReduce: buffers overlap",
       [](Rank& r) {
         r.ncclReduce(r.a, r.a + 1, 2, {}, {}, r.rank, r.comm, r.stream);
       }},
  };
  ExpectEach(2, misuses);
}

TEST(MisuseTest, SeveralIds) {
  const std::vector<Misuse> misuses = {
      {"number of ids", [](Rank& r) { r.StartScalableInit({}); }},
      {"number of ids",
       [](Rank& r) {
         r.StartScalableInit({r.ShareId(), r.ShareId(), r.ShareId()});
       }},
      {"reused id",
       [](Rank& r) {
         const nccl::UniqueId id = r.ShareId();
         r.StartScalableInit({id, id});
       }},
      {"the order of those",
       [](Rank& r) {
         std::vector ids = {r.ShareId(0), r.ShareId(1)};
         if (r.rank == 1) std::swap(ids[0], ids[1]);
         r.StartScalableInit(ids);
         AwaitReport();
       }},
      {"leak: an id",
       [](Rank& r) {
         r.ShareId(1);
         r.Settle(r.StartScalableInit({r.ShareId(0)}));
       }},
  };
  ExpectEach(2, misuses);
}

TEST(MisuseTest, Races) {
  const std::vector<Misuse> misuses = {
      {"unordered access",
       [](Rank& r) {
         r.Sum(r.comm);
         r.Copy(r.pinned, r.b, r.NewStream());
       }},
      {"unordered access",
       [](Rank& r) {
         r.Copy(r.b, r.a, r.stream);
         r.Copy(r.a, r.pinned, nullptr);
       }},
      {"buffer is in flight",
       [](Rank& r) {
         r.Copy(r.b, r.a, r.stream);
         r.cudaFree(r.a);
       }},
      {"host changed a pinned buffer",
       [](Rank& r) {
         r.Copy(r.a, r.pinned, r.stream);
         r.pinned[0] = 1;
         r.Drain(r.stream);
       }},
      {"free may block",
       [](Rank& r) {
         r.Sum(r.comm);
         r.cudaFreeHost(r.pinned);
       }},
      {"pageable copy may block",
       [](Rank& r) {
         r.Sum(r.comm);
         r.Copy(r.a, "x", r.stream);
       }},
      {"destroy may block",
       [](Rank& r) {
         r.Sum(r.comm);
         r.ncclCommDestroy(r.comm);
       }},
      {"called after fork",
       [](Rank& r) {
         const pid_t child = fork();
         if (child == 0) _exit(static_cast<int>(r.cudaSetDevice(0)));
         waitpid(child, nullptr, 0);
       }},
  };
  ExpectEach(1, misuses);
}

TEST(MisuseTest, StreamsAndEvents) {
  const std::vector<Misuse> misuses = {
      {"destroyed or unknown stream",
       [](Rank& r) {
         r.cudaStreamDestroy(r.stream);
         r.Sum(r.comm);
       }},
      {"destroyed or unknown event",
       [](Rank& r) {
         cuda::Event event = r.NewEvent();
         r.cudaEventDestroy(event);
         r.cudaEventQuery(event);
       }},
      {"stream is on another device",
       [](Rank& r) {
         r.cudaSetDevice(1);
         r.stream = nullptr;
         r.Sum(r.comm);
       }},
      {"buffer and stream are on different",
       [](Rank& r) {
         r.cudaSetDevice(1);
         r.Copy(r.a, r.pinned, nullptr);
       }},
      {"event and stream are on different",
       [](Rank& r) {
         r.cudaSetDevice(1);
         r.cudaEventRecord(r.NewEvent(), r.stream);
       }},
      {"never recorded",
       [](Rank& r) { r.cudaStreamWaitEvent(r.stream, r.NewEvent(), 0); }},
      {"stream used before",
       [](Rank& r) {
         StartSum(r, r.comm, r.a);
         r.cudaEventRecord(r.NewEvent(), r.stream);
       }},
  };
  ExpectEach(1, misuses);
}

TEST(MisuseTest, Lifecycle) {
  const std::vector<Misuse> misuses = {
      {"still in progress",
       [](Rank& r) {
         StartSum(r, r.comm, r.a);
         r.Sum(r.comm);
       }},
      {"still in progress",
       [](Rank& r) {
         r.ncclCommFinalize(r.comm);
         r.ncclCommDestroy(r.comm);
       }},
      {"bad magic", [](Rank& r) { InitWith(r, {.magic = 0}); }},
      {"bad size", [](Rank& r) { InitWith(r, {.size = 24}); }},
      {"zeroed fields", [](Rank& r) { InitWith(r, {.max_ctas = 0}); }},
      {"rank is out of range", [](Rank& r) { r.StartInit(r.ShareId(), 1, 1); }},
      {"not a minted id", [](Rank& r) { r.StartInit({}, 0, 1); }},
      {"reused id", [](Rank& r) { r.StartInit(r.shared->id, 0, 1); }},
      {"NCCL_COMM_ID",
       [](Rank& r) {
         setenv("NCCL_COMM_ID", "127.0.0.1:1", 1);
         r.ncclGetUniqueId(&r.shared->id);
       }},
      {"after destroy or abort",
       [](Rank& r) {
         r.ncclCommDestroy(r.comm);
         r.ncclCommAbort(r.comm);
       }},
      {"after destroy or abort",
       [](Rank& r) {
         r.ncclCommAbort(r.comm);
         StartSum(r, r.comm, r.a);
       }},
      {"after finalize",
       [](Rank& r) {
         r.ncclCommFinalize(r.comm);
         r.Settle(r.comm);
         r.Sum(r.comm);
       }},
      {"finalized twice",
       [](Rank& r) {
         r.ncclCommFinalize(r.comm);
         r.Settle(r.comm);
         r.ncclCommFinalize(r.comm);
       }},
      {"destroy after an error",
       [](Rank& r) {
         r.Sum(r.comm, 1000);
         r.ncclCommDestroy(r.comm);
       }},
  };
  ExpectEach(1, misuses);
}

TEST(MisuseTest, ArgumentsAndGroups) {
  const std::vector<Misuse> misuses = {
      {"unknown data type",
       [](Rank& r) {
         r.ncclAllReduce(r.a, r.b, 1, DataType{12}, {}, r.comm, r.stream);
       }},
      {"unknown reduction",
       [](Rank& r) {
         r.ncclAllReduce(r.a, r.b, 1, {}, RedOp{5}, r.comm, r.stream);
       }},
      {"peer is out of range",
       [](Rank& r) { r.ncclSend(r.a, 1, {}, 1, r.comm, r.stream); }},
      {"send to self",
       [](Rank& r) { r.ncclSend(r.a, 1, {}, 0, r.comm, r.stream); }},
      {"no group is open", [](Rank& r) { r.ncclGroupEnd(); }},
      {"two calls in one group overlap",
       [](Rank& r) {
         r.ncclGroupStart();
         StartSum(r, r.comm, r.a);
         StartSum(r, r.comm, r.a);
         r.ncclGroupEnd();
       }},
      {"mixes init",
       [](Rank& r) {
         r.ncclGroupStart();
         StartSum(r, r.comm, r.a);
         r.StartInit(r.ShareId(), 0, 1);
         r.ncclGroupEnd();
       }},
      {"mixes blocking",
       [](Rank& r) {
         nccl::Comm blocking = nullptr;
         r.ncclCommInitRankConfig(&blocking, 1, r.ShareId(), 0, nullptr);
         r.ncclGroupStart();
         StartSum(r, r.comm, r.a);
         StartSum(r, blocking, r.b);
         r.ncclGroupEnd();
       }},
      {"two threads",
       [](Rank& r) {
         r.ncclGroupStart();
         StartSum(r, r.comm, r.a);
         std::thread([&] { StartSum(r, r.comm, r.b); }).join();
       }},
      {"ncclCommAbort: the communicator is in another call",
       [](Rank& r) {
         r.ncclGroupStart();
         StartSum(r, r.comm, r.a);
         std::thread([&] { r.ncclCommAbort(r.comm); }).join();
       }},
  };
  ExpectEach(1, misuses);
}

TEST(MisuseTest, Disagreements) {
  const std::vector<Misuse> misuses = {
      {"mismatch",
       [](Rank& r) {
         r.Sum(r.comm, 1 + r.rank);
         ExpectInvalidUsage(r, r.comm);
       }},
      {"mismatch",
       [](Rank& r) {
         r.ncclAllReduce(r.a, r.b, 1, DataType{r.rank}, {}, r.comm, r.stream);
         ExpectInvalidUsage(r, r.comm);
       }},
      {"mismatch",
       [](Rank& r) {
         r.ncclAllReduce(r.a, r.b, 1, {}, RedOp{r.rank}, r.comm, r.stream);
         ExpectInvalidUsage(r, r.comm);
       }},
      {"mismatch",
       [](Rank& r) {
         r.ncclBroadcast(r.a, r.b, 1, {}, r.rank, r.comm, r.stream);
         ExpectInvalidUsage(r, r.comm);
       }},
      {"mismatch",
       [](Rank& r) {
         if (r.rank == 0) r.ncclBroadcast(r.a, r.b, 1, {}, 0, r.comm, r.stream);
         if (r.rank == 1) r.Sum(r.comm);
         ExpectInvalidUsage(r, r.comm);
       }},
      {"mismatch",
       [](Rank& r) {
         if (r.rank == 0) r.ncclSend(r.a, 1, {}, 1, r.comm, r.stream);
         if (r.rank == 1) r.ncclRecv(r.a, 2, {}, 0, r.comm, r.stream);
         ExpectInvalidUsage(r, r.comm);
       }},
      {"mismatch: reduce(",
       [](Rank& r) {
         r.ncclReduce(r.a, r.b, 1, {}, {}, r.rank, r.comm, r.stream);
         ExpectInvalidUsage(r, r.comm);
       }},
      {"mismatch: all-gather(",
       [](Rank& r) {
         if (r.rank == 0) r.ncclAllGather(r.a, r.b, 1, {}, r.comm, r.stream);
         if (r.rank == 1) {
           r.ncclReduceScatter(r.a, r.b, 1, {}, {}, r.comm, r.stream);
         }
         ExpectInvalidUsage(r, r.comm);
       }},
      {"unmatched send",
       [](Rank& r) {
         if (r.rank == 1) return Finalize(r);
         r.ncclSend(r.a, 1, {}, 1, r.comm, r.stream);
         ExpectInvalidUsage(r, r.comm);
       }},
      {"deadlock: all-reduce",
       [](Rank& r) {
         nccl::Comm first = r.NewComm();
         if (r.rank == 1) std::swap(first, r.comm);
         r.Sum(first);
         // Other streams and buffers do not make opposite orders safe.
         r.stream = r.NewStream();
         r.b = r.NewBuffer(1);
         r.Sum(r.comm);
         ExpectInvalidUsage(r, first);
       }},
      {"duplicate rank 1",
       [](Rank& r) {
         r.StartInit(r.ShareId(), 1, 2);
         AwaitReport();
       }},
      {"differ in the communicator's size",
       [](Rank& r) {
         r.StartInit(r.ShareId(), r.rank, 2 + r.rank);
         AwaitReport();
       }},
      {"duplicate GPU",
       [](Rank& r) {
         r.cudaSetDevice(0);
         ExpectInvalidUsage(r, r.StartInit(r.ShareId(), r.rank, 2));
       }},
  };
  ExpectEach(2, misuses);
}

TEST(MisuseTest, RingOfSends) {
  const std::vector<Misuse> misuses = {
      {"deadlock: send",
       [](Rank& r) {
         r.ncclSend(r.a, 1, {}, (r.rank + 1) % 3, r.comm, r.stream);
         ExpectInvalidUsage(r, r.comm);
       }},
  };
  ExpectEach(3, misuses);
}

TEST(MisuseTest, BufferedSends) {
  const auto send = [](Rank& r) {
    r.Join();
    if (r.rank == 0) {
      r.ncclSend(r.a, 1, {}, 1, r.comm, r.stream);
      r.Settle(r.comm);
      Finalize(r);
    }
  };
  const auto exit_at_once = [&](Rank& r) {
    send(r);
    if (r.rank == 1) AwaitReport();
  };
  EXPECT_THAT(RunRanks(2, exit_at_once), HasSubstr("still in its buffer"));
  const auto never_receive = [&](Rank& r) {
    send(r);
    if (r.rank == 1) Finalize(r);
    AwaitReport();
  };
  EXPECT_THAT(RunRanks(2, never_receive), HasSubstr("unmatched send"));
}

TEST(MisuseTest, AbortsThatOldReleasesCannotTake) {
  const std::vector<Misuse> misuses = {
      {"the handle was changed",
       [](Rank& r) {
         nccl::Config config = {.blocking = 0};
         r.ncclCommInitRankConfig(&r.comm, 2, r.ShareId(), 0, &config);
         r.ncclCommAbort(std::exchange(r.comm, nullptr));
       }},
      {"only the thread of the call in progress",
       [](Rank& r) {
         StartSum(r, r.comm, r.a);
         std::thread([&] { r.ncclCommAbort(r.comm); }).join();
       }},
  };
  ExpectEach(1, misuses, {{"DOUBLE_NCCL_VERSION", "21701"}});
}

TEST(MisuseTest, Captures) {
  const std::vector<Misuse> misuses = {
      {"cudaEventRecord: it disturbed the capture",
       [](Rank& r) {
         r.cudaStreamBeginCapture(r.stream, cuda::CaptureMode::kRelaxed);
         r.cudaEventRecord(r.NewEvent(), r.stream);
       }},
      {"cudaEventQuery: it disturbed the capture",
       [](Rank& r) {
         r.cudaStreamBeginCapture(r.stream, cuda::CaptureMode::kGlobal);
         std::thread([&] { r.cudaEventQuery(r.NewEvent()); }).join();
       }},
  };
  ExpectEach(1, misuses);
}

TEST(MisuseTest, Versions) {
  const auto body = [](Rank& r) {
    r.cudaSetDevice(r.rank);
    ExpectInvalidUsage(r, r.StartInit(r.ShareId(), r.rank, 2));
    r.Barrier();
  };
  EXPECT_THAT(RunRanks(2, body, {{"DOUBLE_NCCL_VERSION@1", "22808"}}),
              testing::AllOf(HasSubstr("ranks differ in NCCL version"),
                             HasSubstr("differs from the id's")));
}

TEST(MisuseTest, Leaks) {
  const std::string reports = RunRanks(1, [](Rank& r) {
    r.Join();
    r.NewEvent();
    r.ShareId();
    r.ncclGroupStart();
  });
  for (const char* leak :
       {"a communicator", "a stream", "an event", "64 bytes of device memory",
        "64 bytes of pinned memory", "an id", "a group"}) {
    EXPECT_THAT(reports, HasSubstr(std::string("leak: ") + leak));
  }
}

}  // namespace
}  // namespace muster::doubles
