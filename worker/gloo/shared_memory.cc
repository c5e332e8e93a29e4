// Each member has two slabs, which rounds use in turn: it cannot begin a round
// before all have begun the last, and so have finished with the one before.

#include "worker/gloo/shared_memory.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <linux/memfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <cstring>
#include <filesystem>
#include <random>
#include <span>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "worker/gloo/mesh.h"
#include "worker/gloo/reduce.h"

namespace muster::worker {
namespace {

constexpr int kMostMembers = 256;
constexpr size_t kCacheLine = 64;
constexpr size_t kSlabBytes = size_t{1} << 20;
// Up to this size every member reduces the whole buffer, since dividing the
// work would cost a second wait.
constexpr size_t kMostCombinedByAll = size_t{128} << 10;
// A member's exit wakes nobody, so a long wait polls for it.
constexpr timespec kPollInterval = {.tv_sec = 0, .tv_nsec = 20'000'000};

std::string FileName(uint64_t nonce) { return absl::StrCat("muster-", nonce); }

// Containers with networks of their own count as machines of their own.
uint64_t OwnNetwork() {
  struct stat status{};
  return stat("/proc/self/ns/net", &status) == 0 ? status.st_ino : 0;
}

// Each member locks one byte of the file. The lock goes when the member closes
// the file or exits, which is how the others notice.
flock LockOf(int position) {
  return {
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = position, .l_len = 1};
}

}  // namespace

// At the start of the file, before the slabs. It begins as zeros.
struct SharedMemory::ControlBlock {
  struct alignas(kCacheLine) Member {
    std::atomic<uint64_t> step;
  };

  alignas(kCacheLine) std::atomic<uint32_t> bell;
  std::array<Member, kMostMembers> members;
};

struct SharedMemory::FileLocation {
  uint64_t nonce = 0;
  uint64_t network = 0;
  int32_t pid = 0;
  int32_t fd = -1;
};

absl::StatusOr<std::unique_ptr<SharedMemory>> SharedMemory::Attach(
    const GroupMembers& members, BasicCollectives& collectives, bool willing) {
  if (members.size() > kMostMembers) return nullptr;
  const bool first = members.own_position() == 0;
  FileLocation location;
  std::unique_ptr<SharedMemory> self;
  if (willing && first) self = Create(members, location);
  RETURN_IF_ERROR(collectives.Broadcast(
      std::as_writable_bytes(std::span(&location, 1)), 0));
  if (willing && !first) self = Open(members, location);

  std::array all_have_it = {static_cast<std::byte>(self != nullptr)};
  RETURN_IF_ERROR(collectives.AllReduce(all_have_it, all_have_it,
                                        {MUSTER_UINT8, MUSTER_MIN}));
  if (all_have_it[0] == std::byte{0}) self.reset();
  return self;
}

// The file has no name in any folder, so it cannot outlive its users.
std::unique_ptr<SharedMemory> SharedMemory::Create(const GroupMembers& members,
                                                   FileLocation& location) {
  std::random_device random;
  const uint64_t nonce = uint64_t{random()} << 32 | random();
  UniqueFd file(static_cast<int>(
      syscall(SYS_memfd_create, FileName(nonce).c_str(), MFD_CLOEXEC)));
  location = {nonce, OwnNetwork(), getpid(), file.get()};
  if (ftruncate(file.get(), static_cast<off_t>(SizeFor(members))) != 0) {
    return nullptr;
  }
  return Map(members, std::move(file));
}

std::unique_ptr<SharedMemory> SharedMemory::Open(const GroupMembers& members,
                                                 const FileLocation& location) {
  // On another machine, that path is some other process's file.
  const std::string path =
      absl::StrCat("/proc/", location.pid, "/fd/", location.fd);
  std::error_code error;
  if (location.network != OwnNetwork() ||
      std::filesystem::read_symlink(path, error) !=
          absl::StrCat("/memfd:", FileName(location.nonce), " (deleted)")) {
    return nullptr;
  }
  return Map(members, UniqueFd(open(path.c_str(), O_RDWR | O_CLOEXEC)));
}

std::unique_ptr<SharedMemory> SharedMemory::Map(const GroupMembers& members,
                                                UniqueFd file) {
  const flock own = LockOf(members.own_position());
  if (fcntl(file.get(), F_SETLK, &own) != 0) return nullptr;
  void* memory = mmap(nullptr, SizeFor(members), PROT_READ | PROT_WRITE,
                      MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) return nullptr;
  return std::unique_ptr<SharedMemory>(new SharedMemory(
      members, std::move(file), *static_cast<ControlBlock*>(memory)));
}

size_t SharedMemory::SizeFor(const GroupMembers& members) {
  return sizeof(ControlBlock) + 2 * kSlabBytes * members.size();
}

SharedMemory::~SharedMemory() { munmap(&control_, SizeFor(members_)); }

std::byte* SharedMemory::Slab(int position) const {
  return reinterpret_cast<std::byte*>(&control_ + 1) +
         (round_ % 2 * members_.size() + position) * kSlabBytes;
}

absl::Status SharedMemory::AllReduce(ConstBytes input, Bytes output,
                                     Reduction reduction, const Call& call) {
  if (input.size() * members_.size() <= kMostCombinedByAll) {
    ++round_;
    std::byte* own = Slab(members_.own_position());
    std::memcpy(own, input.data(), input.size());
    RETURN_IF_ERROR(WaitForAll(call));
    Combine(0, own, output, reduction);
    return absl::OkStatus();
  }
  for (size_t done = 0; done < input.size(); done += kSlabBytes) {
    const size_t size = std::min(kSlabBytes, input.size() - done);
    ++round_;
    RETURN_IF_ERROR(ReduceInParts(input.subspan(done, size),
                                  output.subspan(done, size), reduction, call));
  }
  return absl::OkStatus();
}

size_t SharedMemory::MostCompared() const {
  return kMostCombinedByAll / members_.size();
}

absl::StatusOr<uint64_t> SharedMemory::CompareAndReduce(uint64_t fingerprint,
                                                        Bytes terms,
                                                        Reduction reduction,
                                                        const Call& call) {
  ++round_;
  std::byte* own = Slab(members_.own_position());
  std::memcpy(own, &fingerprint, sizeof fingerprint);
  std::ranges::copy(terms, own + kCacheLine);
  RETURN_IF_ERROR(WaitForAll(call));
  uint64_t sum = 0;
  for (int i = 0; i < members_.size(); ++i) {
    std::memcpy(&fingerprint, Slab(i), sizeof fingerprint);
    sum += fingerprint;
  }
  if (sum == 0) Combine(kCacheLine, own + kCacheLine, terms, reduction);
  return sum;
}

// Each member combines one part, and then copies the others' results.
absl::Status SharedMemory::ReduceInParts(ConstBytes input, Bytes output,
                                         Reduction reduction,
                                         const Call& call) {
  const size_t lines = (input.size() + kCacheLine - 1) / kCacheLine;
  const auto start = [&](size_t position) {
    return std::min(lines * position / members_.size() * kCacheLine,
                    input.size());
  };
  const int self = members_.own_position();
  const size_t begin = start(self);
  const size_t end = start(self + 1);
  std::memcpy(Slab(self), input.data(), begin);
  std::memcpy(Slab(self) + end, input.data() + end, input.size() - end);
  RETURN_IF_ERROR(WaitForAll(call));

  Combine(begin, input.data() + begin, {Slab(self) + begin, end - begin},
          reduction);
  RETURN_IF_ERROR(WaitForAll(call));

  for (int i = 0; i < members_.size(); ++i) {
    std::memcpy(output.data() + start(i), Slab(i) + start(i),
                start(i + 1) - start(i));
  }
  return absl::OkStatus();
}

// The terms lie at `offset` in the slabs, except that ours lies at `own`.
void SharedMemory::Combine(size_t offset, const std::byte* own, Bytes result,
                           Reduction reduction) const {
  const Reducer reduce = FindReducer(reduction.dtype, reduction.op);
  const auto term = [&](int position) -> const std::byte* {
    return position == members_.own_position() ? own : Slab(position) + offset;
  };
  for (int i = 1; i < members_.size(); ++i) {
    reduce(result.data(), i == 1 ? term(0) : result.data(), term(i),
           result.size() / ElementSize(reduction.dtype));
  }
}

absl::Status SharedMemory::WaitForAll(const Call& call) {
  control_.members[members_.own_position()].step = ++step_;
  if (FirstLateMember(0) < 0) {
    ++control_.bell;
    syscall(SYS_futex, &control_.bell, FUTEX_WAKE, INT_MAX);
    return absl::OkStatus();
  }
  for (bool first = true;; first = false) {
    const uint32_t bell = control_.bell;
    if (FirstLateMember(0) < 0) return absl::OkStatus();
    if (!first) RETURN_IF_ERROR(CheckLateMembers(call));
    syscall(SYS_futex, &control_.bell, FUTEX_WAIT, bell, &kPollInterval);
  }
}

int SharedMemory::FirstLateMember(int first) const {
  for (int i = first; i < members_.size(); ++i) {
    if (control_.members[i].step < step_) return i;
  }
  return -1;
}

absl::Status SharedMemory::CheckLateMembers(const Call& call) const {
  RETURN_IF_ERROR(call.failure.status());
  for (int late = FirstLateMember(0); late >= 0;
       late = FirstLateMember(late + 1)) {
    if (call.deadline.Passed()) {
      return StillWaiting(members_, late, call.deadline);
    }
    flock lock = LockOf(late);
    // The member may have reached the step and then left, so check again.
    if (fcntl(file_.get(), F_GETLK, &lock) == 0 && lock.l_type == F_UNLCK &&
        FirstLateMember(late) == late) {
      return call.failure.CauseOr(absl::AbortedError(absl::StrFormat(
          "Rank %d was waiting for rank %d, which has left the job or the "
          "group, or has failed in an earlier call.",
          members_.own_rank(), members_.ranks()[late])));
    }
  }
  return absl::OkStatus();
}

}  // namespace muster::worker
