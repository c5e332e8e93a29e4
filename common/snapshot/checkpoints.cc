#include "common/snapshot/checkpoints.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/snapshot/manifest.h"
#include "common/snapshot/part_file.h"
#include "common/status_macros.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

constexpr char kDamagedSuffix[] = ".damaged";
// Enough for a million ranks.
constexpr uint64_t kMaxTextBytes = uint64_t{1} << 30;

struct OpenFile {
  UniqueFd fd;
  uint64_t size = 0;
};

absl::StatusOr<OpenFile> Open(const std::string& path) {
  UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!fd.valid() && (errno == ENOENT || errno == ENOTDIR))
    return absl::DataLossError(path + " is missing.");
  struct stat facts = {};
  if (!fd.valid() || fstat(fd.get(), &facts) != 0)
    return FileError("read", path);
  if (!S_ISREG(facts.st_mode))
    return absl::DataLossError(path + " is no file.");
  return OpenFile{std::move(fd), static_cast<uint64_t>(facts.st_size)};
}

absl::StatusOr<std::string> ReadText(const std::string& path) {
  ASSIGN_OR_RETURN(const OpenFile file, Open(path));
  if (file.size > kMaxTextBytes)
    return absl::DataLossError(path + " is larger than 1 GiB.");
  std::string text;
  RETURN_IF_ERROR(
      ReadChunks(file.fd.get(), file.size, [&](std::string_view chunk) {
        text += chunk;
        return absl::OkStatus();
      }));
  return text;
}

absl::StatusOr<std::vector<std::string>> List(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  errno = error.value();
  if (error) return FileError("list", folder);
  return names;
}

// The steps of the names that end in `suffix` after the step, newest first.
std::vector<uint64_t> StepsAmong(const std::vector<std::string>& names,
                                 const std::string& suffix) {
  std::vector<uint64_t> steps;
  for (const std::string& name : names) {
    uint64_t step = 0;
    if (absl::SimpleAtoi(
            absl::StripSuffix(absl::StripPrefix(name, "step-"), suffix),
            &step) &&
        CheckpointPath("", step) + suffix == "/" + name) {
      steps.push_back(step);
    }
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

// Whether a folder with a checkpoint's name holds only other files, as where a
// script keeps samples for each step.
absl::StatusOr<bool> IsForeign(const std::string& path) {
  if (std::error_code error; fs::is_regular_file(path, error)) return true;
  ASSIGN_OR_RETURN(const std::vector<std::string> names, List(path));
  return std::ranges::none_of(names, [](const std::string& name) {
    return name == kManifestName || IsFileNameOfPart(name);
  });
}

// It keeps its files, but no longer counts.
absl::Status SetAside(const std::string& folder, uint64_t step,
                      const absl::Status& damage) {
  const std::string path = CheckpointPath(folder, step);
  const std::string aside = path + kDamagedSuffix;
  if (std::rename(path.c_str(), aside.c_str()) != 0 && errno != ENOENT) {
    const std::string other = absl::StrCat(aside, "-", absl::Hex(RandomBits()));
    if (std::rename(path.c_str(), other.c_str()) != 0)
      return FileError("set aside the damaged", path);
  }
  return absl::DataLossError(absl::StrFormat(
      "The checkpoint of step %d is damaged, and is now named %s: %s", step,
      fs::path(aside).filename().string(), damage.message()));
}

absl::StatusOr<proto::Snapshot> ReadStep(const std::string& folder,
                                         uint64_t step) {
  const std::string path = CheckpointPath(folder, step);
  ASSIGN_OR_RETURN(proto::Snapshot manifest, ReadManifest(path));
  if (manifest.id().step() == step) return manifest;
  return absl::DataLossError(
      absl::StrFormat("%s holds step %d.", path, manifest.id().step()));
}

}  // namespace

std::vector<std::string> NamesIn(const std::string& folder) {
  return List(folder).value_or(std::vector<std::string>());
}

std::string CheckpointPath(const std::string& folder, uint64_t step) {
  return absl::StrFormat("%s/step-%08d", folder, step);
}

std::vector<uint64_t> StepsInFolder(const std::string& folder) {
  std::vector<uint64_t> steps = StepsAmong(NamesIn(folder), "");
  std::erase_if(steps, [&](uint64_t step) {
    return access(absl::StrCat(CheckpointPath(folder, step), "/", kManifestName)
                      .c_str(),
                  F_OK) != 0;
  });
  return steps;
}

bool HasCheckpoint(const std::string& folder, uint64_t step) {
  const std::vector<uint64_t> steps = StepsInFolder(folder);
  return !steps.empty() && steps.front() >= step;
}

absl::StatusOr<std::string> FindCheckpoint(const std::string& path) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, List(path));
  for (const uint64_t step : StepsAmong(names, "")) {
    ASSIGN_OR_RETURN(const bool foreign, IsForeign(CheckpointPath(path, step)));
    if (!foreign) return CheckpointPath(path, step);
  }
  ASSIGN_OR_RETURN(const bool foreign, IsForeign(path));
  if (!foreign) return path;
  return absl::NotFoundError(absl::StrFormat(
      "%s has no checkpoint. Name a loop's folder, or a step-N folder in it.",
      path));
}

absl::StatusOr<std::string> PrepareFolder(const std::string& folder) {
  if (ReadManifest(folder).ok()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is one checkpoint. Give the loop the folder that holds it, and to "
        "go back to that step, move the later ones out.",
        folder));
  }
  const std::string own = folder + kOwnSubfolder;
  std::error_code error;
  fs::create_directories(own, error);
  errno = error.value();
  if (error || access(folder.c_str(), R_OK | W_OK | X_OK) != 0)
    return FileError("keep checkpoints in", folder);

  const std::string path = own + "/id";
  if (auto id = ReadText(path); !absl::IsDataLoss(id.status())) return id;
  const std::string id = absl::StrCat(absl::Hex(RandomBits()));
  const std::string draft = absl::StrCat(path, "-", id);
  const UniqueFd file(
      open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  const bool written =
      file.valid() && WriteAt(file.get(), 0, id) && fsync(file.get()) == 0;
  absl::Status failure = FileError("keep checkpoints in", folder);
  // Of several nodes, the first one's id holds.
  const bool linked =
      written && (link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  unlink(draft.c_str());
  if (!written) return failure;
  return linked ? ReadText(path) : "";
}

absl::StatusOr<proto::Snapshot> ReadManifestFile(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  absl::StatusOr<proto::Snapshot> manifest = ParseManifest(text);
  if (manifest.ok()) return manifest;
  return absl::Status(
      manifest.status().code(),
      absl::StrCat(path, " ", manifest.status().message(), "."));
}

absl::StatusOr<proto::Snapshot> ReadManifest(const std::string& checkpoint) {
  const std::string path = absl::StrCat(checkpoint, "/", kManifestName);
  ASSIGN_OR_RETURN(proto::Snapshot manifest, ReadManifestFile(path));
  if (std::cmp_equal(manifest.ranks_size(), manifest.world_size()))
    return manifest;
  return absl::DataLossError(path + " lacks some ranks.");
}

absl::StatusOr<UniqueFd> OpenVerified(const std::string& checkpoint,
                                      const proto::Part& part) {
  const std::string path = absl::StrCat(checkpoint, "/", FileNameOf(part));
  ASSIGN_OR_RETURN(OpenFile file, Open(path));
  if (file.size != part.size()) {
    return absl::DataLossError(absl::StrFormat("%s has %d bytes, and not %d.",
                                               path, file.size, part.size()));
  }
  ASSIGN_OR_RETURN(const std::string digest,
                   DigestOf(file.fd.get(), file.size));
  if (digest != part.digest())
    return absl::DataLossError(path + " does not match its checksum.");
  return std::move(file.fd);
}

absl::Status ListCheckpoints(const std::string& folder,
                             proto::LoopReport::Opening& opening) {
  // More would only make the message larger.
  constexpr int kMaxListed = 16;
  // A listing that failed must not pass for an empty folder.
  ASSIGN_OR_RETURN(const std::vector<std::string> names, List(folder));
  for (const uint64_t step : StepsAmong(names, "")) {
    if (opening.checkpoints_size() == kMaxListed) break;
    const absl::StatusOr<bool> foreign =
        IsForeign(CheckpointPath(folder, step));
    // A node that is leaving may just have removed an old one.
    if (absl::IsNotFound(foreign.status()) && !opening.checkpoints().empty())
      continue;
    RETURN_IF_ERROR(foreign.status());
    if (*foreign) continue;
    const absl::StatusOr<proto::Snapshot> manifest = ReadStep(folder, step);
    if (manifest.ok()) {
      proto::LoopReport::Checkpoint& checkpoint = *opening.add_checkpoints();
      checkpoint.set_step(step);
      checkpoint.set_world_size(manifest->world_size());
      continue;
    }
    if (!absl::IsDataLoss(manifest.status())) return manifest.status();
    const absl::Status damage = SetAside(folder, step, manifest.status());
    if (!absl::IsDataLoss(damage)) return damage;
    if (opening.damaged_size() < kMaxListed)
      opening.add_damaged(std::string(damage.message()));
  }
  // The job must not start afresh at the next try either.
  const std::vector<uint64_t> aside = StepsAmong(names, kDamagedSuffix);
  if (opening.checkpoints().empty() && opening.damaged().empty() &&
      !aside.empty()) {
    opening.add_damaged(absl::StrCat(CheckpointPath(folder, aside.front()),
                                     kDamagedSuffix, " is damaged."));
  }
  return absl::OkStatus();
}

absl::Status VerifyCheckpoint(const std::string& folder, uint64_t step,
                              absl::FunctionRef<bool(uint32_t rank)> included) {
  const auto verify = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const proto::Snapshot manifest, ReadStep(folder, step));
    std::set<std::string> seen;
    for (const proto::RankState& state : manifest.ranks()) {
      for (const proto::Part& part : state.parts()) {
        if (!seen.insert(part.SerializeAsString()).second ||
            !included(state.rank()))
          continue;
        RETURN_IF_ERROR(
            OpenVerified(CheckpointPath(folder, step), part).status());
      }
    }
    return absl::OkStatus();
  };
  const absl::Status result = verify();
  return absl::IsDataLoss(result) ? SetAside(folder, step, result) : result;
}

}  // namespace muster
