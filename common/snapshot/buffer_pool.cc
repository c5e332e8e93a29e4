#include "common/snapshot/buffer_pool.h"

#include <fcntl.h>
#include <linux/memfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <limits>

#include "absl/strings/str_format.h"
#include "common/bootstrap.h"
#include "common/memory.h"
#include "common/snapshot/checkpoints.h"
#include "common/snapshot/part_file.h"
#include "common/status_macros.h"

namespace muster {
namespace {

constexpr uint64_t kMegabyte = uint64_t{1} << 20;
constexpr int kMaxIdleRounds = 3;

// A part that grows a little still fits.
uint64_t CapacityFor(uint64_t size) { return size + size / 256 + 16384; }

UniqueFd NewMemory(uint64_t size) {
  UniqueFd fd(static_cast<int>(
      syscall(SYS_memfd_create, "muster-snapshot", MFD_CLOEXEC)));
  if (ftruncate(fd.get(), static_cast<off_t>(size)) != 0) fd.Reset();
  return fd;
}

absl::StatusOr<UniqueFd> NewFile(const std::string& folder, uint64_t size) {
  std::string path = folder + kOwnSubfolder + "/buffer-XXXXXX";
  UniqueFd fd(mkostemp(path.data(), O_CLOEXEC));
  if (fd.valid()) {
    unlink(path.c_str());
    // A write to a mapping gets SIGBUS if the disk is full by then.
    errno = posix_fallocate(fd.get(), 0, static_cast<off_t>(size));
    if (errno == 0) return fd;
  }
  return FileError("make room for a snapshot in", folder);
}

}  // namespace

PartBuffer::~PartBuffer() { std::ignore = ftruncate(fd.get(), 0); }

absl::StatusOr<std::optional<uint64_t>> ReadMemoryCap(
    const Environment& environment) {
  constexpr char kName[] = "MUSTER_SNAPSHOT_MEMORY_MB";
  const std::optional<std::string> text = Lookup(environment, kName);
  if (!text) return std::nullopt;
  ASSIGN_OR_RETURN(const int megabytes,
                   ParseInt(kName, *text, 0, std::numeric_limits<int>::max()));
  return megabytes * kMegabyte;
}

std::shared_ptr<PartBuffer> BufferPool::Reuse(uint64_t size, uint32_t user) {
  const std::lock_guard lock(mutex_);
  const auto merit = [&](const Entry& entry) {
    const uint64_t capacity = entry.buffer->capacity;
    const bool fits = entry.is_free() && capacity >= size &&
                      capacity <= 2 * CapacityFor(size);
    return std::tuple(fits, entry.buffer->in_memory, entry.user == user,
                      -entry.idle_rounds);
  };
  const auto best = std::ranges::max_element(entries_, {}, merit);
  if (best == entries_.end() || !std::get<0>(merit(*best))) return nullptr;
  best->user = user;
  best->idle_rounds = 0;
  return best->buffer;
}

absl::StatusOr<std::shared_ptr<PartBuffer>> BufferPool::Take(
    const Request& request) {
  if (auto buffer = Reuse(request.size, request.user)) return buffer;
  const uint64_t capacity = CapacityFor(request.size);
  std::unique_lock budget_lock(budget_mutex_);
  const Usage usage = Measure(request.transient_bytes);
  const bool fits = usage.held + capacity <= usage.budget;
  UniqueFd fd = fits ? NewMemory(capacity) : UniqueFd();
  const bool in_memory = fd.valid();
  if (!in_memory) {
    budget_lock.unlock();
    ASSIGN_OR_RETURN(fd, NewFile(request.folder, capacity));
  }
  const std::lock_guard lock(mutex_);
  if (!fits && !std::exchange(warned_, true)) {
    warning_ = absl::StrFormat(
        "snapshots need %d MB of memory or more, and their budget is %d MB. "
        "The rest goes to %s, which is slower.",
        (usage.held + capacity + kMegabyte - 1) / kMegabyte,
        usage.budget / kMegabyte, request.folder);
  }
  entries_.push_back(
      {std::make_shared<PartBuffer>(std::move(fd), capacity, in_memory),
       request.user});
  return entries_.back().buffer;
}

BufferPool::Usage BufferPool::Measure(uint64_t transient_bytes) {
  const uint64_t available = AvailableMemory();
  const std::lock_guard lock(mutex_);
  Usage usage;
  // A buffer takes its memory only when it is first written.
  uint64_t resident = 0;
  for (const Entry& entry : entries_) {
    struct stat facts = {};
    if (!entry.buffer->in_memory || fstat(entry.buffer->fd.get(), &facts) != 0)
      continue;
    usage.held += entry.buffer->capacity;
    resident += facts.st_blocks * 512;
  }
  const uint64_t free = available / sharers_ + resident;
  usage.budget = (free - std::min(free, transient_bytes)) / 2;
  if (cap_) usage.budget = std::min(usage.budget, *cap_ / sharers_);
  return usage;
}

template <typename Predicate>
void BufferPool::FreeIf(Predicate goes) {
  // Declared before the lock, so that the slow part comes after it.
  std::vector<Entry> freed;
  const std::lock_guard lock(mutex_);
  for (Entry& entry : std::exchange(entries_, {})) {
    (entry.is_free() && goes(entry) ? freed : entries_)
        .push_back(std::move(entry));
  }
}

void BufferPool::Trim(uint64_t transient_bytes) {
  const Usage usage = Measure(transient_bytes);
  FreeIf([&](Entry& entry) {
    return ++entry.idle_rounds > kMaxIdleRounds ||
           (entry.buffer->in_memory && usage.held > usage.budget);
  });
}

void BufferPool::Clear() {
  FreeIf([](const Entry&) { return true; });
}

std::string BufferPool::TakeWarning() {
  const std::lock_guard lock(mutex_);
  return std::exchange(warning_, "");
}

}  // namespace muster
