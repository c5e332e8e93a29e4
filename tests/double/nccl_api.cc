// The double's libnccl.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>

#include "tests/double/bootstrap.h"
#include "tests/double/communicator.h"
#include "tests/double/devices.h"
#include "tests/double/engine.h"
#include "tests/double/export.h"
#include "tests/double/group.h"
#include "tests/double/launch.h"
#include "tests/double/reduce.h"
#include "tests/double/report.h"
#include "tests/double/settings.h"
#include "worker/nccl/abi/nccl.h"

namespace muster::doubles {
namespace {

using nccl::Comm;
using nccl::DataType;
using nccl::RedOp;
using nccl::Result;
using enum nccl::Result;

constexpr char kInjected[] = "failure injected by DOUBLE_FAIL";

bool Since(int minor) {
  return GetSettings().nccl_version >= nccl::VersionCode(2, minor, 0);
}

Result Inject() {
  LastError() = kInjected;
  return kSystemError;
}

// Runs `body` as the API call `name`.
template <typename Body>
Result Api(const char* name, Body body) {
  const Call call(name);
  if (call.forked()) return kUnhandledCudaError;
  return call.failing() ? Inject() : body();
}

// Whether `comm` may take a call other than a poll or an abort.
Result CheckReady(Communicator& comm) {
  if (comm.user != std::thread::id() &&
      comm.user != std::this_thread::get_id()) {
    return Reject(kInvalidUsage, "two threads are in one communicator");
  }
  if (comm.failed()) return comm.error;
  if (comm.deferred) {
    return comm.FailForMisuse(kInvalidArgument,
                              "the communicator is still in progress");
  }
  return kSuccess;
}

Result GetVersion(int* version) {
  if (ShouldFail("ncclGetVersion")) return kSystemError;
  *version = GetSettings().nccl_version;
  return kSuccess;
}

Result GetUniqueId(nccl::UniqueId* id) {
  return Api("ncclGetUniqueId", [&] { return MintId(*id); });
}

const char* GetErrorString(Result result) {
  constexpr const char* kTexts[] = {
      "no error",
      "unhandled cuda error",
      "unhandled system error",
      "internal error",
      "invalid argument",
      "invalid usage",
      "remote process exited or there was a network error",
      "NCCL operation in progress"};
  const auto index = static_cast<size_t>(result);
  return index < std::size(kTexts) ? kTexts[index] : "unknown result code";
}

const char* GetLastError(Comm /*unused, as in NCCL*/) {
  thread_local std::string copy;
  const Call call("ncclGetLastError");
  if (!call.forked()) copy = LastError();
  return copy.c_str();
}

// Reports a bad `given` and returns nothing.
std::optional<nccl::Config> ReadConfig(const nccl::Config* given) {
  nccl::Config config;
  if (given == nullptr) return config;
  std::memcpy(static_cast<void*>(&config), given,
              std::min(given->size, sizeof(config)));
  const bool current = config.version / 100 == nccl::Config().version / 100;
  if (given->size <= offsetof(nccl::Config, blocking) ||
      (current && config.size != sizeof(config))) {
    return Reject(std::nullopt, "config has a bad size");
  }
  if (config.magic != nccl::kConfigMagic) {
    return Reject(std::nullopt, "config has a bad magic");
  }
  if (config.version < nccl::kMinimumVersion || config.min_ctas == 0 ||
      config.max_ctas == 0 || config.nvls_ctas == 0 ||
      config.channels_per_net_peer == 0) {
    return Reject(std::nullopt, "config has zeroed fields");
  }
  if (config.blocking != nccl::kConfigUnset && config.blocking != 0 &&
      config.blocking != 1) {
    return Reject(std::nullopt, "config has a bad value for blocking");
  }
  return config;
}

Result Init(const char* name, Comm* handle, int size, int rank, int id_count,
            const nccl::UniqueId* ids, const nccl::Config* given) {
  return Api(name, [&] {
    if (VisibleGpus().empty()) {
      LastError() = "no CUDA driver or no visible device";
      return kUnhandledCudaError;
    }
    const auto config = ReadConfig(given);
    if (!config) return kInvalidArgument;
    if (rank < 0 || rank >= size) {
      return Reject(kInvalidArgument, "rank is out of range");
    }
    if (ids == nullptr || id_count < 1 || id_count > size) {
      return Reject(kInvalidArgument, "the number of ids is out of range");
    }
    Communicator& comm = CreateCommunicator();
    comm.rank = rank;
    comm.size = size;
    comm.device = CurrentDevice();
    const auto forced = Variable("NCCL_COMM_BLOCKING");
    comm.blocking = forced == "1" || (forced != "0" && config->blocking != 0);
    *handle = reinterpret_cast<Comm>(&comm);
    comm.handle_place = handle;
    Join(comm, {ids, static_cast<size_t>(id_count)});
    Serve(comm);
    OpenGroup();
    AddInitToGroup(comm);
    const Result result = CloseGroup();
    if (comm.blocking && result != kSuccess) {
      comm.Free();
      *handle = nullptr;
    }
    return result;
  });
}

Result CommInitRankConfig(Comm* handle, int size, nccl::UniqueId id, int rank,
                          nccl::Config* config) {
  return Init("ncclCommInitRankConfig", handle, size, rank, 1, &id, config);
}

Result CommInitRankScalable(Comm* handle, int size, int rank, int id_count,
                            nccl::UniqueId* ids, nccl::Config* config) {
  return Init("ncclCommInitRankScalable", handle, size, rank, id_count, ids,
              config);
}

Result CommGetAsyncError(Comm handle, Result* state) {
  return Api("ncclCommGetAsyncError", [&] {
    Communicator* comm = FindCommunicator(handle);
    if (comm == nullptr) return kInvalidArgument;
    *state = comm->Poll();
    return kSuccess;
  });
}

// Returns false while the communicator has work left.
bool TryToFinalize(Communicator& comm) {
  if (!Finished(comm.work)) return false;
  Observe(comm.work);
  comm.flushed = true;
  Wake();
  return true;
}

// Runs `body` on a communicator that no call or group is using.
template <typename Body>
Result Closing(const char* name, Comm handle, Body body) {
  return Api(name, [&] {
    if (handle == nullptr) return kSuccess;
    Communicator* comm = FindCommunicator(handle);
    if (comm == nullptr) return kInvalidArgument;
    if (comm->user != std::thread::id()) {
      return Reject(kInvalidUsage,
                    "the communicator is in another call or an open group");
    }
    return body(*comm);
  });
}

Result CommCount(Comm handle, int* size) {
  return Closing("ncclCommCount", handle, [&](Communicator& comm) {
    *size = static_cast<int>(comm.peers.size());
    return CheckReady(comm);
  });
}

Result CommFinalize(Comm handle) {
  return Closing("ncclCommFinalize", handle, [](Communicator& comm) {
    if (const Result ready = CheckReady(comm); ready != kSuccess) return ready;
    if (std::exchange(comm.finalized, true)) {
      return comm.FailForMisuse(kInvalidArgument, "finalized twice");
    }
    return comm.Complete([&comm] { return TryToFinalize(comm); });
  });
}

Result CommDestroy(Comm handle) {
  return Closing("ncclCommDestroy", handle, [](Communicator& comm) {
    if (comm.failed()) {
      return Reject(comm.error, "destroy after an error frees nothing; abort");
    }
    if (const Result ready = CheckReady(comm); ready != kSuccess) return ready;
    if (HasOpenCollective(comm.work)) {
      return Reject(kInvalidUsage,
                    "destroy may block behind an unfinished collective");
    }
    if (!comm.flushed) TryToFinalize(comm);
    comm.Release();
    return kSuccess;
  });
}

// The real abort waits up to half a second for its proxy thread, and then uses
// CUDA. It crashes if exit() has begun to unload that.
void FreeSlowly() {
  static int aborts = 0;
  AtAnyExit([](int) {
    if (aborts > 0) ReportMisuse("the process exited during ncclCommAbort");
  });
  const Time end = Time::clock::now() + std::chrono::milliseconds(500);
  ++aborts;
  Spawn([end] {
    WakeAt(end);
    return Time::clock::now() >= end;
  });
  Await([end] { return Time::clock::now() >= end; });
  --aborts;
}

Result CommAbort(Comm handle) {
  return Closing("ncclCommAbort", handle, [](Communicator& comm) {
    if (GetSettings().hang_in_abort) Await([] { return false; });
    if (!comm.joined && !Since(18) &&
        static_cast<void*>(*comm.handle_place) != &comm) {
      ReportMisuse("the handle was changed while init may still read it");
    }
    if (comm.deferred && !Since(19) &&
        comm.deferred_by != std::this_thread::get_id()) {
      ReportMisuse(
          "only the thread of the call in progress can stop that call");
    }
    comm.released = true;
    // A deferred launch gives its streams back and leaves poison.
    if (comm.deferred) std::exchange(comm.deferred, nullptr)();
    for (Stream* stream : comm.streams) stream->aborted = true;
    for (Peer& peer : comm.peers) {
      if (peer.link != nullptr) peer.link->Send({Header::Kind::kAborted});
    }
    comm.flushed = false;
    Wake();
    DrainAborted();
    comm.Release();
    FreeSlowly();
    return kSuccess;
  });
}

Result GroupStart() {
  return Api("ncclGroupStart", [] {
    OpenGroup();
    return kSuccess;
  });
}

Result GroupEnd() {
  const Call call("ncclGroupEnd");
  if (call.forked()) return kUnhandledCudaError;
  if (call.failing()) SpoilGroup(Inject());
  return CloseGroup();
}

// The arguments of a collective, send or recv. A buffer that this rank does not
// use is absent.
struct Request {
  Signature signature;
  int peer = 0;
  std::optional<const void*> input;
  std::optional<const void*> output;
};

// Reports a buffer that `comm` cannot use and returns nothing. It must hold
// `shares` times the signature's count.
std::optional<Span> CheckBuffer(const Communicator& comm,
                                const Signature& signature,
                                std::optional<const void*> pointer,
                                int shares) {
  if (!pointer || signature.count == 0) return Span{};
  const size_t element = ElementBytes(signature.type);
  const auto span =
      Resolve(*pointer, std::min(signature.count, SIZE_MAX / 8 / shares) *
                            element * shares);
  if (!span) return std::nullopt;
  if (span->allocation == nullptr) {
    return Reject(std::nullopt, "pageable buffer");
  }
  if (span->allocation->type == cuda::MemoryType::kDevice &&
      span->allocation->device != comm.device) {
    return Reject(std::nullopt, "buffer is on another device");
  }
  if (reinterpret_cast<uintptr_t>(*pointer) % element != 0) {
    return Reject(std::nullopt, "misaligned buffer");
  }
  return span;
}

// Whether the smaller buffer is the larger one, or this rank's share of it.
bool InPlace(const Span& input, const Span& output, int rank) {
  if (input.bytes == output.bytes) return input.begin == output.begin;
  const auto& [share, whole] = std::minmax(
      input, output,
      [](const Span& a, const Span& b) { return a.bytes < b.bytes; });
  return share.begin == whole.begin + rank * share.bytes;
}

// Returns false after a report.
bool AddRequest(Communicator& comm, const Request& request,
                cuda::Stream handle) {
  const Signature& signature = request.signature;
  if (comm.finalized) return Reject(false, "communicator used after finalize");
  if (ElementBytes(signature.type) == 0 ||
      (signature.type >= DataType::kFloat8e4m3 && !Since(24))) {
    return Reject(false, "unknown data type");
  }
  if (signature.op < RedOp::kSum || signature.op > RedOp::kAvg) {
    return Reject(false, "unknown reduction");
  }
  for (const int rank : {signature.root, request.peer}) {
    if (rank < 0 || rank >= comm.size) {
      return Reject(false, "root or peer is out of range");
    }
  }
  Stream* stream = UsableStream(handle);
  if (stream == nullptr) return false;
  if (stream->device != comm.device) {
    return Reject(false, "stream is on another device");
  }
  const auto input = CheckBuffer(
      comm, signature, request.input,
      signature.operation == Operation::kReduceScatter ? comm.size : 1);
  const auto output =
      CheckBuffer(comm, signature, request.output,
                  signature.operation == Operation::kAllGather ? comm.size : 1);
  if (!input || !output) return false;
  if (input->Overlaps(*output) && !InPlace(*input, *output, comm.rank)) {
    return Reject(false, "buffers overlap but are not in place");
  }
  if (signature.count > 0 || LaneOf(signature.operation) != Lane::kCollective) {
    AddToGroup({&comm, stream, signature, request.peer, *input, *output});
  }
  return true;
}

Result Submit(const char* name, Request request, Comm handle,
              cuda::Stream stream) {
  const Call call(name);
  if (call.forked()) return kUnhandledCudaError;
  Communicator* comm = FindCommunicator(handle);
  Result result = comm == nullptr ? kInvalidArgument : CheckReady(*comm);
  OpenGroup();
  if (result == kSuccess) {
    if (request.signature.root != comm->rank) {
      const Operation operation = request.signature.operation;
      if (operation == Operation::kBroadcast) request.input.reset();
      if (operation == Operation::kReduce) request.output.reset();
    }
    if (call.failing()) {
      result = comm->Fail(kSystemError, kInjected);
    } else if (!AddRequest(*comm, request, stream)) {
      result = comm->Fail(kInvalidArgument, "an argument was rejected");
    }
  }
  SpoilGroup(result);
  const Result closed = CloseGroup();
  return result == kSuccess ? closed : result;
}

Result AllReduce(const void* send, void* recv, size_t count, DataType type,
                 RedOp op, Comm comm, cuda::Stream stream) {
  return Submit("ncclAllReduce",
                {.signature = {Operation::kAllReduce, count, type, op},
                 .input = send,
                 .output = recv},
                comm, stream);
}

Result Reduce(const void* send, void* recv, size_t count, DataType type,
              RedOp op, int root, Comm comm, cuda::Stream stream) {
  return Submit("ncclReduce",
                {.signature = {Operation::kReduce, count, type, op, root},
                 .input = send,
                 .output = recv},
                comm, stream);
}

Result AllGather(const void* send, void* recv, size_t count, DataType type,
                 Comm comm, cuda::Stream stream) {
  return Submit("ncclAllGather",
                {.signature = {Operation::kAllGather, count, type},
                 .input = send,
                 .output = recv},
                comm, stream);
}

Result ReduceScatter(const void* send, void* recv, size_t count, DataType type,
                     RedOp op, Comm comm, cuda::Stream stream) {
  return Submit("ncclReduceScatter",
                {.signature = {Operation::kReduceScatter, count, type, op},
                 .input = send,
                 .output = recv},
                comm, stream);
}

Result Broadcast(const void* send, void* recv, size_t count, DataType type,
                 int root, Comm comm, cuda::Stream stream) {
  return Submit("ncclBroadcast",
                {.signature = {Operation::kBroadcast, count, type, {}, root},
                 .input = send,
                 .output = recv},
                comm, stream);
}

Result Send(const void* send, size_t count, DataType type, int peer, Comm comm,
            cuda::Stream stream) {
  return Submit("ncclSend",
                {.signature = {Operation::kSend, count, type},
                 .peer = peer,
                 .input = send},
                comm, stream);
}

Result Recv(void* recv, size_t count, DataType type, int peer, Comm comm,
            cuda::Stream stream) {
  return Submit("ncclRecv",
                {.signature = {Operation::kRecv, count, type},
                 .peer = peer,
                 .output = recv},
                comm, stream);
}

}  // namespace

// Lets a program say that its results come from the double.
extern "C" const bool muster_cpu_double = true;

DOUBLE_EXPORT(nccl, GetVersion, true)
DOUBLE_EXPORT(nccl, GetUniqueId, true)
DOUBLE_EXPORT(nccl, GetErrorString, true)
DOUBLE_EXPORT(nccl, GetLastError, Since(13))
DOUBLE_EXPORT(nccl, CommInitRankConfig, Since(14))
DOUBLE_EXPORT(nccl, CommInitRankScalable, Since(23))
DOUBLE_EXPORT(nccl, CommGetAsyncError, true)
DOUBLE_EXPORT(nccl, CommCount, Since(0))
DOUBLE_EXPORT(nccl, CommFinalize, Since(14))
DOUBLE_EXPORT(nccl, CommDestroy, true)
DOUBLE_EXPORT(nccl, CommAbort, true)
DOUBLE_EXPORT(nccl, GroupStart, true)
DOUBLE_EXPORT(nccl, GroupEnd, true)
DOUBLE_EXPORT(nccl, AllReduce, true)
DOUBLE_EXPORT(nccl, Reduce, true)
DOUBLE_EXPORT(nccl, AllGather, true)
DOUBLE_EXPORT(nccl, ReduceScatter, true)
DOUBLE_EXPORT(nccl, Broadcast, true)
DOUBLE_EXPORT(nccl, Send, true)
DOUBLE_EXPORT(nccl, Recv, true)

}  // namespace muster::doubles
