#include "launcher/commands/pipeline/state_folder.h"

#include <fcntl.h>

#include <cerrno>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/base/files.h"
#include "launcher/commands/pipeline/whole_files.h"
#include "launcher/runtime/process/system_calls.h"

namespace muster::pipeline {
namespace {

namespace fs = std::filesystem;

// A run's nodes share a lock on one byte of the lock file, in each of two
// ranges. The first lock ends with the driver; the second lasts through forks.
constexpr int64_t kSlots = 1 << 29;
constexpr int64_t kDrivers = 0;
constexpr int64_t kSteps = kSlots;

struct flock Bytes(int type, int64_t start, int64_t length) {
  return {.l_type = static_cast<int16_t>(type),
          .l_whence = SEEK_SET,
          .l_start = start,
          .l_len = length};
}

}  // namespace

absl::Status StateFolder::Claim(uint64_t run) {
  if (path_.empty()) return absl::OkStatus();
  const std::string steps = path_ + "/steps";
  const bool is_new = access(steps.c_str(), F_OK) != 0;
  std::error_code error = MakePrivateFolder(path_, {"steps", "lock"});
  if (!error) error = MakePrivateFolder(steps, {""});
  if (!error && is_new) {
    RETURN_IF_ERROR(SyncFolderOf(steps));
    RETURN_IF_ERROR(SyncFolderOf(path_ + "/../."));
  }
  if (!error && access(steps.c_str(), W_OK) == 0) {
    lock_.Reset(
        open((path_ + "/lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  }
  if (!lock_.valid()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "cannot use --state-dir %s: %s. Give a folder that can be written.",
        path_, error ? error.message() : ErrorText(errno)));
  }

  // Never the first or last byte of a range: OthersHold would then test a lock
  // of length 0, which means the rest of the file.
  slot_ = 1 + static_cast<int64_t>(run % (kSlots - 2));
  struct flock driver = Bytes(F_RDLCK, kDrivers + slot_, 1);
  struct flock step = Bytes(F_RDLCK, kSteps + slot_, 1);
  if (fcntl(lock_.get(), F_SETLK, &driver) != 0 ||
      fcntl(lock_.get(), F_OFD_SETLK, &step) != 0) {
    return absl::UnimplementedError(absl::StrFormat(
        "cannot lock %s/lock (%s), so take care that no other run uses it.",
        path_, ErrorText(errno)));
  }
  if (!OthersHold(kDrivers)) return absl::OkStatus();
  return absl::AlreadyExistsError(
      absl::StrFormat("another run is using --state-dir %s. Wait for its end, "
                      "or give another folder.",
                      path_));
}

bool StateFolder::HasLeftovers() const {
  return lock_.valid() && OthersHold(kSteps);
}

bool StateFolder::OthersHold(int64_t range) const {
  for (struct flock others :
       {Bytes(F_WRLCK, range, slot_),
        Bytes(F_WRLCK, range + slot_ + 1, kSlots - slot_ - 1)}) {
    if (fcntl(lock_.get(), F_OFD_GETLK, &others) == 0 &&
        others.l_type != F_UNLCK) {
      return true;
    }
  }
  return false;
}

absl::StatusOr<Records> StateFolder::Load(
    const std::vector<Step>& steps) const {
  Records records;
  if (path_.empty()) return records;
  for (const Step& step : steps) {
    const std::string file = FileOf(step.name);
    const absl::StatusOr<std::string> text =
        ReadWholeFile(file, kMaxRecordBytes);
    if (absl::IsNotFound(text.status())) continue;
    absl::StatusOr<Record> record =
        text.ok() ? ParseRecord(*text)
                  : absl::UnavailableError(absl::StrCat(
                        "cannot be read: ", text.status().message()));
    if (record.ok() && record->step != step.name) {
      record = absl::DataLossError("belongs to step " + record->step);
    }
    if (!record.ok()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s %s. It is left as it is. %s, or remove it to run step %s again.",
          file, record.status().message(),
          absl::IsFailedPrecondition(record.status()) ? "Use that muster"
                                                      : "Restore it",
          step.name));
    }
    records[step.name] = *std::move(record);
  }
  return records;
}

void StateFolder::Tidy() const {
  if (path_.empty()) return;
  std::error_code error;
  for (fs::directory_iterator file(path_ + "/steps", error);
       file != fs::directory_iterator(); file.increment(error)) {
    if (file->path().extension() == kPartSuffix) unlink(file->path().c_str());
  }
}

absl::Status StateFolder::Save(const Record& record) const {
  if (path_.empty()) return absl::OkStatus();
  const std::string file = FileOf(record.step);
  const std::string text = RecordText(record);
  // In a shared folder, node rank 0 has already saved the same record.
  if (ReadWholeFile(file, kMaxRecordBytes).value_or("") == text) {
    return absl::OkStatus();
  }
  return ReplaceFile(file, text, 0600);
}

absl::Status StateFolder::Forget(const std::string& step) const {
  return path_.empty() ? absl::OkStatus() : RemoveFile(FileOf(step));
}

std::string StateFolder::FileOf(const std::string& step) const {
  return absl::StrCat(path_, "/steps/", step, ".json");
}

}  // namespace muster::pipeline
