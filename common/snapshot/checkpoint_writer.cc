#include "common/snapshot/checkpoint_writer.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <set>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/snapshot/checkpoints.h"
#include "common/snapshot/manifest.h"
#include "common/snapshot/part_file.h"
#include "common/status_macros.h"
#include "common/unique_fd.h"

namespace muster {
namespace {

// Bounds the dirty pages, which count against the job's memory, and shows the
// other writers that a file is growing.
constexpr uint64_t kSyncBytes = uint64_t{64} << 20;
// A writer whose file has not grown for this long is taken to be dead. If it
// is not, the file is written once more.
constexpr absl::Duration kStallTime = absl::Seconds(3);
constexpr absl::Duration kLookInterval = absl::Milliseconds(10);

using Fill = absl::FunctionRef<absl::Status(int fd)>;

void SyncFolder(const std::string& path) {
  const UniqueFd folder(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (folder.valid()) fsync(folder.get());
}

std::string DraftPath(const std::string& folder, const proto::SnapshotId& id) {
  return absl::StrFormat("%s%s/draft-%d-%x", folder, kOwnSubfolder, id.step(),
                         id.run());
}

// Renames it first, so that nobody takes half of it for a checkpoint.
void Remove(const std::string& folder, const std::string& path, uint64_t step) {
  proto::SnapshotId id;
  id.set_step(step);
  id.set_run(RandomBits());
  const std::string doomed = DraftPath(folder, id);
  std::error_code ignored;
  if (std::rename(path.c_str(), doomed.c_str()) == 0)
    std::filesystem::remove_all(doomed, ignored);
}

// A writer on a full disk removes the draft, and a later one may begin it
// again.
bool HasAllFiles(const std::string& path, const proto::Snapshot& snapshot) {
  const std::vector<std::string> list = NamesIn(path);
  const std::set<std::string> names(list.begin(), list.end());
  return std::ranges::all_of(snapshot.ranks(), [&](const auto& state) {
    return std::ranges::all_of(state.parts(), [&](const proto::Part& part) {
      return names.contains(FileNameOf(part));
    });
  });
}

// Each draft's path, with its step.
std::vector<std::pair<std::string, uint64_t>> Drafts(
    const std::string& folder) {
  std::vector<std::pair<std::string, uint64_t>> drafts;
  for (const std::string& name : NamesIn(folder + kOwnSubfolder)) {
    const std::vector<std::string> words = absl::StrSplit(name, '-');
    if (uint64_t step = 0; words.size() == 3 && words[0] == "draft" &&
                           absl::SimpleAtoi(words[1], &step)) {
      drafts.emplace_back(absl::StrCat(folder, kOwnSubfolder, "/", name), step);
    }
  }
  return drafts;
}

std::string RankManifestName(uint32_t rank) {
  return absl::StrCat("rank-", rank, ".json");
}

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

// Returns once `path` is there, or `claim` is gone or has stopped growing.
void AwaitOtherWriter(const std::string& path, const std::string& claim,
                      absl::Duration patience) {
  struct stat facts = {};
  off_t size = -1;
  for (absl::Duration still; still < patience && !Exists(path);
       still += kLookInterval) {
    // Opening makes NFS fetch the size.
    const UniqueFd file(open(claim.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file.valid() || fstat(file.get(), &facts) != 0) return;
    if (std::exchange(size, facts.st_size) != facts.st_size) still = {};
    absl::SleepFor(kLookInterval);
  }
}

// Many writers may have the same file. The first claims it, and the others
// wait. If it stalls, one of them claims it next, and is given twice as long.
// The file gets its name only when it is whole and on the disk.
absl::Status WriteOnce(const std::string& path, Fill fill) {
  absl::Duration patience = kStallTime;
  for (int turn = 0; !Exists(path); ++turn, patience *= 2) {
    const std::string claim = absl::StrCat(path, ".tmp", turn);
    const UniqueFd file(
        open(claim.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!file.valid() && errno == EEXIST) {
      AwaitOtherWriter(path, claim, patience);
      continue;
    }
    if (!file.valid()) return FileError("write", path);
    absl::Status written = fill(file.get());
    if (written.ok() && (fsync(file.get()) != 0 ||
                         std::rename(claim.c_str(), path.c_str()) != 0)) {
      written = FileError("write", path);
    }
    if (!written.ok()) unlink(claim.c_str());
    return written;
  }
  return absl::OkStatus();
}

absl::Status WritePart(const std::string& path, int from, uint64_t size) {
  return WriteOnce(path, [&](int to) {
    uint64_t at = 0;
    return ReadChunks(from, size, [&](std::string_view chunk) {
      const uint64_t begin = std::exchange(at, at + chunk.size());
      const bool syncs = begin / kSyncBytes != at / kSyncBytes;
      return WriteAt(to, begin, chunk) && (!syncs || fdatasync(to) == 0)
                 ? absl::OkStatus()
                 : FileError("write", path);
    });
  });
}

absl::Status WriteManifest(const std::string& path,
                           const proto::Snapshot& snapshot) {
  return WriteOnce(path, [&](int fd) {
    return WriteAt(fd, 0, ManifestText(snapshot)) ? absl::OkStatus()
                                                  : FileError("write", path);
  });
}

void RemoveOutdated(const proto::LoopOptions& options, uint64_t newest) {
  const std::string& folder = options.folder();
  const std::vector<uint64_t> steps = StepsInFolder(folder);
  for (size_t i = options.keep(); i < steps.size(); ++i)
    Remove(folder, CheckpointPath(folder, steps[i]), steps[i]);
  for (const auto& [path, step] : Drafts(folder)) {
    if (step <= newest) Remove(folder, path, step);
  }
}

// Does nothing while ranks are missing.
absl::Status Complete(const proto::LoopOptions& options,
                      const std::string& draft) {
  const std::vector<std::string> names = NamesIn(draft);
  const auto ranks = std::ranges::count_if(names, [](const std::string& name) {
    return name.starts_with("rank-") && name.ends_with(".json");
  });
  if (std::ranges::count(names, RankManifestName(0)) == 0)
    return absl::OkStatus();
  ASSIGN_OR_RETURN(proto::Snapshot whole,
                   ReadManifestFile(draft + "/" + RankManifestName(0)));
  if (ranks < whole.world_size()) return absl::OkStatus();
  for (uint32_t rank = 1; rank < whole.world_size(); ++rank) {
    ASSIGN_OR_RETURN(const proto::Snapshot one,
                     ReadManifestFile(draft + "/" + RankManifestName(rank)));
    whole.mutable_ranks()->MergeFrom(one.ranks());
  }
  RETURN_IF_ERROR(WriteManifest(draft + "/" + kManifestName, whole));
  SyncFolder(draft);
  if (!HasAllFiles(draft, whole)) return absl::OkStatus();
  const std::string path = CheckpointPath(options.folder(), whole.id().step());
  if (std::rename(draft.c_str(), path.c_str()) != 0)
    return FileError("write", path);
  SyncFolder(options.folder());
  for (const std::string& name : NamesIn(path)) {
    if (name != kManifestName && !name.ends_with(".safetensors"))
      unlink(absl::StrCat(path, "/", name).c_str());
  }
  RemoveOutdated(options, whole.id().step());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> WriteSnapshot(
    const proto::LoopOptions& options, const proto::Snapshot& snapshot,
    absl::FunctionRef<int(const proto::Part&)> descriptor_of) {
  const uint64_t step = snapshot.id().step();
  if (HasCheckpoint(options.folder(), step)) return true;
  const std::string draft = DraftPath(options.folder(), snapshot.id());
  const auto write = [&]() -> absl::Status {
    std::error_code error;
    std::filesystem::create_directories(draft, error);
    errno = error.value();
    if (error) return FileError("write", draft);
    proto::Snapshot one = snapshot;
    for (const proto::RankState& state : snapshot.ranks()) {
      for (const proto::Part& part : state.parts()) {
        RETURN_IF_ERROR(WritePart(draft + "/" + FileNameOf(part),
                                  descriptor_of(part), part.size()));
      }
      one.clear_ranks();
      *one.add_ranks() = state;
      RETURN_IF_ERROR(
          WriteManifest(draft + "/" + RankManifestName(state.rank()), one));
    }
    return Complete(options, draft);
  };
  const absl::Status written = write();
  // Another writer may have completed the draft under our hands.
  const bool whole = HasCheckpoint(options.folder(), step);
  // On a full disk, what is left of a draft would make the next one fail too.
  if (whole || absl::IsResourceExhausted(written))
    Remove(options.folder(), draft, step);
  if (!whole) RETURN_IF_ERROR(written);
  return whole;
}

void CompleteDrafts(const proto::LoopOptions& options) {
  for (const auto& [path, step] : Drafts(options.folder())) {
    if (!HasCheckpoint(options.folder(), step))
      Complete(options, path).IgnoreError();
  }
}

}  // namespace muster
