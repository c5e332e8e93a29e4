#include "tests/double/test_ranks.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "gtest/gtest.h"

namespace muster::doubles {
namespace {

using cuda::Error;
using nccl::Result;

constexpr int kRankTimeoutSeconds = 30;

void SetVariables(const Variables& variables, int rank) {
  for (const auto& [key, value] : variables) {
    const size_t at = key.find('@');
    if (at != std::string::npos && std::stoi(key.substr(at + 1)) != rank) {
      continue;
    }
    setenv(key.substr(0, at).c_str(), value.c_str(), 1);
  }
}

int FailureCount() {
  return testing::UnitTest::GetInstance()
      ->current_test_info()
      ->result()
      ->total_part_count();
}

void FreeTheRest(const Rank& r) {
  EXPECT_EQ(r.cudaFree(r.a), Error::kSuccess);
  EXPECT_EQ(r.cudaFree(r.b), Error::kSuccess);
  EXPECT_EQ(r.cudaFreeHost(r.pinned), Error::kSuccess);
  EXPECT_EQ(r.cudaStreamDestroy(r.stream), Error::kSuccess);
}

}  // namespace

void* Symbol(const std::string& name) {
  const char* file = name.starts_with("cuda")   ? "libcudart.so.13"
                     : name.starts_with("nccl") ? "libnccl.so.2"
                                                : "libnvidia-ml.so.1";
  void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  EXPECT_NE(library, nullptr) << dlerror();
  return dlsym(library, name.c_str());
}

void Rank::Barrier() const { pthread_barrier_wait(&shared->barrier); }

nccl::UniqueId Rank::ShareId(int minter) const {
  if (rank == minter) {
    EXPECT_EQ(ncclGetUniqueId(&shared->id), Result::kSuccess);
  }
  Barrier();
  const nccl::UniqueId id = shared->id;
  Barrier();
  return id;
}

void Rank::Join() {
  EXPECT_EQ(cudaSetDevice(rank), Error::kSuccess);
  comm = NewComm();
  stream = NewStream();
  a = NewBuffer(kBufferBytes);
  b = NewBuffer(kBufferBytes);
  void* memory = nullptr;
  EXPECT_EQ(cudaMallocHost(&memory, kBufferBytes), Error::kSuccess);
  pinned = static_cast<char*>(memory);
}

void Rank::Leave() const {
  ncclCommFinalize(comm);
  EXPECT_EQ(Settle(comm), Result::kSuccess);
  EXPECT_EQ(ncclCommDestroy(comm), Result::kSuccess);
  FreeTheRest(*this);
}

void Rank::AbortAndLeave() const {
  EXPECT_EQ(ncclCommAbort(comm), Result::kSuccess);
  FreeTheRest(*this);
}

nccl::Comm Rank::StartInit(const nccl::UniqueId& id, int as_rank,
                           int of) const {
  nccl::Comm made = nullptr;
  nccl::Config config = {.blocking = 0};
  ncclCommInitRankConfig(&made, of, id, as_rank, &config);
  return made;
}

nccl::Comm Rank::StartScalableInit(std::vector<nccl::UniqueId> ids) const {
  nccl::Comm made = nullptr;
  nccl::Config config = {.blocking = 0};
  ncclCommInitRankScalable(&made, size, rank, static_cast<int>(ids.size()),
                           ids.data(), &config);
  return made;
}

nccl::Comm Rank::NewComm() const {
  nccl::Comm made = StartInit(ShareId(), rank, size);
  EXPECT_EQ(Settle(made), Result::kSuccess);
  return made;
}

cuda::Stream Rank::NewStream(unsigned flags) const {
  cuda::Stream made = nullptr;
  EXPECT_EQ(cudaStreamCreateWithFlags(&made, flags), Error::kSuccess);
  return made;
}

cuda::Event Rank::NewEvent() const {
  cuda::Event made = nullptr;
  EXPECT_EQ(cudaEventCreateWithFlags(&made, cuda::kEventDisableTiming),
            Error::kSuccess);
  return made;
}

char* Rank::NewBuffer(size_t bytes) const {
  void* made = nullptr;
  EXPECT_EQ(cudaMalloc(&made, bytes), Error::kSuccess);
  return static_cast<char*>(made);
}

Result Rank::Settle(nccl::Comm which) const {
  Result state = Result::kInProgress;
  while (ncclCommGetAsyncError(which, &state) == Result::kSuccess &&
         state == Result::kInProgress) {
    std::this_thread::yield();
  }
  return state;
}

Result Rank::AwaitError(nccl::Comm which) const {
  while (Settle(which) == Result::kSuccess) std::this_thread::yield();
  return Settle(which);
}

void Rank::Drain(cuda::Stream which) const {
  while (cudaStreamQuery(which) == Error::kNotReady) std::this_thread::yield();
}

Result Rank::Sum(nccl::Comm which, size_t count) const {
  ncclAllReduce(a, b, count, nccl::DataType::kInt8, nccl::RedOp::kSum, which,
                stream);
  return Settle(which);
}

Error Rank::Copy(void* to, const void* from, cuda::Stream on) const {
  return cudaMemcpyAsync(to, from, 1, cuda::MemcpyKind::kDefault, on);
}

void Rank::Put(void* to, const std::string& bytes) const {
  Drain(stream);
  EXPECT_EQ(cudaMemcpyAsync(to, bytes.data(), bytes.size(),
                            cuda::MemcpyKind::kHostToDevice, stream),
            Error::kSuccess);
  Drain(stream);
}

std::string Rank::Get(const void* from, size_t bytes) const {
  Drain(stream);
  std::string data(bytes, '\0');
  EXPECT_EQ(cudaMemcpyAsync(data.data(), from, bytes,
                            cuda::MemcpyKind::kDeviceToHost, stream),
            Error::kSuccess);
  return data;
}

std::string RunRanks(int size, const std::function<void(Rank&)>& body,
                     const Variables& variables) {
  std::string dir = testing::TempDir() + "/reports-XXXXXX";
  EXPECT_NE(mkdtemp(dir.data()), nullptr);
  auto* shared = static_cast<Rank::Shared*>(
      mmap(nullptr, sizeof(Rank::Shared), PROT_READ | PROT_WRITE,
           MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  pthread_barrierattr_t attributes;
  pthread_barrierattr_init(&attributes);
  pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&shared->barrier, &attributes, size);

  std::fflush(nullptr);
  std::vector<pid_t> children;
  for (int rank = 0; rank < size; ++rank) {
    children.push_back(fork());
    if (children.back() != 0) continue;
    alarm(kRankTimeoutSeconds);
    SetVariables({{"DOUBLE_REPORT_DIR", dir}, {"NCCL_SOCKET_IFNAME", "lo"}},
                 rank);
    SetVariables(variables, rank);
    const int inherited = FailureCount();
    Rank self = {{}, rank, size, shared};
    body(self);
    std::exit(FailureCount() - inherited > 0 ? 1 : 0);
  }
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0) << "a rank failed or timed out";
  }
  munmap(shared, sizeof(Rank::Shared));

  std::string reports;
  for (const auto& entry : std::filesystem::directory_iterator(dir)) {
    std::ifstream file(entry.path());
    reports.append(std::istreambuf_iterator<char>(file), {});
  }
  std::filesystem::remove_all(dir);
  return reports;
}

}  // namespace muster::doubles
