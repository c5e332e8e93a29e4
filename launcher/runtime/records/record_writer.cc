#include "launcher/runtime/records/record_writer.h"

#include <fcntl.h>
#include <linux/memfd.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/unique_fd.h"
#include "launcher/base/event/background.h"
#include "launcher/base/files.h"
#include "launcher/base/random_id.h"
#include "launcher/runtime/process/spawn.h"
#include "launcher/runtime/records/record_checksum.h"
#include "launcher/runtime/records/record_folder.h"
#include "launcher/runtime/security/own_token.h"
#include "launcher/runtime/security/token.h"

namespace muster {
namespace {

// systemd, Slurm and containers kill a writer that outlives muster.
constexpr absl::Duration kWaitForLastVersion = absl::Seconds(5);
constexpr absl::Duration kBriefWait = absl::Milliseconds(500);
constexpr unsigned kLifetimeSeconds = 10;

// Returns an errno value, or nothing if the writer was killed.
std::optional<int> WriteInChild(std::string folder, const RecordName& name,
                                const std::string& bytes, bool sync) {
  const UniqueFd input(static_cast<int>(
      syscall(SYS_memfd_create, "muster-record", MFD_CLOEXEC)));
  if (!input.valid() || WriteFully(input.get(), bytes) != bytes.size())
    return errno;
  // The result comes through a pipe, since an agent's loop reaps any child.
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return errno;
  const UniqueFd result(ends[0]);
  const UniqueFd output(ends[1]);
  // It must not hold the job's output open.
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, input.get(), STDERR_FILENO);
  std::array<std::string, 4> words = {"muster", kWriteRecordCommand,
                                      name.Text(), sync ? "sync" : "quick"};
  const std::array<char*, 6> arguments = {words[0].data(), words[1].data(),
                                          folder.data(),   words[2].data(),
                                          words[3].data(), nullptr};
  pid_t child = 0;
  const int error = posix_spawn(&child, "/proc/self/exe", &actions, nullptr,
                                arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return error;
  TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  unsigned char told = 0;
  if (read(result.get(), &told, 1) != 1) return std::nullopt;
  return told;
}

}  // namespace

void RunWriteRecord(std::span<const std::string> arguments) {
  std::signal(SIGALRM, SIG_DFL);
  std::signal(SIGXFSZ, SIG_IGN);
  alarm(kLifetimeSeconds);
  CloseInheritedDescriptors(/*keep=*/3);
  close(3);
  const auto name =
      arguments.size() == 3 ? RecordName::Parse(arguments[1]) : std::nullopt;
  const auto bytes = ReadFile("/proc/self/fd/0", 2 * kMaxRecordBytes);
  if (!name || !bytes) _exit(EINVAL);
  // A job that does not use the user's own secret has not read it.
  const std::string clean =
      WithoutToken(OwnTokenIfAny(CurrentEnvironment()), *bytes);
  const std::error_code error = SaveRecord(
      arguments[0], *name, WithChecksum(clean), arguments[2] == "sync");
  WriteFully(STDOUT_FILENO, std::string(1, static_cast<char>(error.value())));
  _exit(0);
}

RecordWriter::RecordWriter(Loop& loop, std::string folder,
                           std::function<void(const std::string&)> warn)
    : loop_(loop),
      folder_(std::move(folder)),
      warn_(std::move(warn)),
      finish_timer_(loop, [this] { std::exchange(on_finished_, nullptr)(); }) {}

void RecordWriter::Write(const proto::JobRecord& record) {
  if (folder_.empty()) return;
  // A node that moves to another job leaves the record of the first.
  const proto::Timeline& timeline = record.timeline();
  if (writer_ == 0 || (run_ != 0 && run_ != timeline.id()))
    writer_ = RandomId();
  run_ = timeline.generations().empty() ? 0 : timeline.id();

  const bool is_last = record.writer().next_unix_us() == 0;
  pending_ = record.SerializeAsString();
  if (under_way_ == 0 || is_last)
    Spawn(*std::exchange(pending_, std::nullopt), is_last);
}

void RecordWriter::Spawn(std::string bytes, bool is_last) {
  ++under_way_;
  spawned_at_ = MonotonicNow();
  unanswered_since_ = std::min(unanswered_since_, spawned_at_);
  const RecordName name = {.unix_ms = absl::ToUnixMillis(absl::Now()),
                           .writer = writer_,
                           .serial = ++serial_};
  // The exit is not to wait for a disk that is busy with a checkpoint.
  InBackground(
      loop_,
      [folder = folder_, name, bytes = std::move(bytes), sync = !is_last] {
        return WriteInChild(folder, name, bytes, sync);
      },
      [this, serial = serial_](std::optional<int> error) {
        const bool is_latest = serial == serial_;
        if (error) {
          unanswered_since_ = is_latest ? absl::InfiniteFuture() : spawned_at_;
        }
        if (is_latest) ended_serial_ = serial;
        // A later version that overtakes this one removes its draft.
        OnWritten(is_latest ? error.value_or(0) : 0);
      });
}

void RecordWriter::OnWritten(int error) {
  --under_way_;
  if (error != 0 && warn_) {
    std::exchange(warn_, nullptr)(absl::StrFormat(
        "warning: cannot keep this job's record in %s: %s. Set XDG_STATE_HOME "
        "to a folder that you can write.",
        folder_, ErrorText(error)));
  }
  if (under_way_ == 0 && pending_)
    Spawn(*std::exchange(pending_, std::nullopt), false);
  if (on_finished_) finish_timer_.StartAt(FinishTime());
}

absl::Time RecordWriter::FinishTime() const {
  if (under_way_ == 0) return MonotonicNow();
  const bool hangs =
      spawned_at_ - unanswered_since_ >= absl::Seconds(kLifetimeSeconds);
  return spawned_at_ +
         (hangs || ended_serial_ == serial_ ? kBriefWait : kWaitForLastVersion);
}

void RecordWriter::Finish(std::function<void()> done) {
  if (under_way_ == 0) return done();
  on_finished_ = std::move(done);
  finish_timer_.StartAt(FinishTime());
}

}  // namespace muster
