#include "launcher/schedulers/ssh/ssh_link.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "launcher/base/files.h"
#include "launcher/schedulers/ssh/remote_shell.h"

namespace muster {
namespace {

constexpr size_t kChunkBytes = 64 << 10;
constexpr size_t kMaxErrorBytes = 2000;
// How long to wait for ssh's errors: a ControlMaster may never close stderr.
constexpr absl::Duration kTimeForErrors = absl::Seconds(1);

// Returns nullopt at the end of the input, and "" if nothing has come yet.
std::optional<std::string> ReadChunk(int fd) {
  std::string bytes(kChunkBytes, '\0');
  const ssize_t size = read(fd, bytes.data(), bytes.size());
  if (size == 0 || (size < 0 && errno != EAGAIN)) return std::nullopt;
  bytes.resize(std::max<ssize_t>(size, 0));
  return bytes;
}

}  // namespace

SshLink::SshLink(Loop& loop, SpawnOptions ssh, std::string script,
                 const std::vector<InstalledFile>& files, Hooks hooks)
    : files_(files),
      hooks_(std::move(hooks)),
      closing_timer_(loop,
                     [this] {
                       Close();
                       absl::StrReplaceAll({{"\r", ""}}, &error_text_);
                       absl::StripAsciiWhitespace(&error_text_);
                       hooks_.on_closed(error_text_);
                     }),
      script_(std::move(script)) {
  std::array<int, 2> sockets = {-1, -1};
  std::array<int, 2> errors = {-1, -1};
  const bool made =
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) == 0 &&
      pipe2(errors.data(), O_CLOEXEC) == 0;
  ssh.standard_fds = {sockets[1], sockets[1], errors[1]};
  const Spawned spawned = made ? Spawn(ssh) : Spawned{.error = errno};
  socket_.Reset(sockets[0]);
  errors_.Reset(errors[0]);
  close(sockets[1]);
  close(errors[1]);
  if (spawned.error != 0) {
    error_text_ = "cannot start ssh: " + ErrorText(spawned.error);
    closing_timer_.Start(absl::ZeroDuration());
    return;
  }
  pid_ = spawned.pid;
  errors_watch_.emplace(loop, errors_.get(),
                        [this](FdWatch::Events) { ReadErrors(); });
  socket_watch_.emplace(loop, socket_.get(), [this](FdWatch::Events ready) {
    if (ready.write) Write();
    if (ready.read && !paused_) Read();
    Watch();
  });
  Watch();
}

void SshLink::Connect() {
  unsent_ = "\n" + std::exchange(script_, "");
  Watch();
}

void SshLink::Send(const proto::ToRemoteNode& message) {
  if (!script_is_done_ || !socket_watch_) return;
  unsent_ += Frame(message.SerializeAsString());
  Watch();
}

void SshLink::SetPaused(bool paused) {
  paused_ = paused;
  Watch();
}

void SshLink::Close() {
  closing_timer_.Cancel();
  socket_watch_.reset();
  errors_watch_.reset();
  socket_.Reset();
  errors_.Reset();
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(std::exchange(pid_, 0), nullptr, 0);
}

void SshLink::Watch() {
  if (!socket_watch_) return;
  socket_watch_->WaitFor(
      {.read = !paused_, .write = !unsent_.empty() || copying_ != nullptr});
}

void SshLink::Write() {
  if (unsent_.empty() && copying_ != nullptr) {
    unsent_.resize(std::min(kChunkBytes, copying_->size - copied_));
    if (pread(copying_->fd.get(), unsent_.data(), unsent_.size(),
              static_cast<off_t>(copied_)) != std::ssize(unsent_)) {
      error_text_ = "cannot read our own " + copying_->path;
      return OnEndOfOutput();
    }
    copied_ += unsent_.size();
    if (copied_ == copying_->size) copying_ = nullptr;
  }
  const ssize_t sent =
      send(socket_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
  if (sent >= 0) {
    unsent_.erase(0, sent);
  } else if (errno != EAGAIN) {
    // ssh has gone. Its remaining output will say why.
    unsent_.clear();
    copying_ = nullptr;
  }
}

void SshLink::Read() {
  const std::optional<std::string> bytes = ReadChunk(socket_.get());
  if (!bytes) return OnEndOfOutput();
  if (script_is_done_) {
    frames_.Append(*bytes);
  } else {
    script_output_ += *bytes;
    ReadScriptLines();
  }
  ReadFrames();
}

void SshLink::ReadScriptLines() {
  constexpr std::string_view kMark = kScriptMark;
  for (size_t end = 0;
       (end = script_output_.find('\n')) != std::string::npos;) {
    const std::string line = script_output_.substr(0, end);
    script_output_.erase(0, end + 1);
    const size_t mark = line.find(kMark);
    if (mark == std::string::npos) continue;
    const std::string request = line.substr(mark + kMark.size());
    if (request == kScriptIsDone) {
      script_is_done_ = true;
      return frames_.Append(std::exchange(script_output_, ""));
    }
    const auto file = std::ranges::find(files_, request, &InstalledFile::path);
    if (file == files_.end()) continue;
    copying_ = &*file;
    copied_ = 0;
    hooks_.on_copying();
  }
}

void SshLink::ReadFrames() {
  while (socket_watch_) {
    const absl::StatusOr<std::optional<std::string>> frame = frames_.Next();
    const std::optional<std::string> payload = frame.value_or("");
    if (!payload) return;
    proto::FromRemoteNode message;
    if (!frame.ok() || !message.ParseFromString(*payload)) {
      error_text_ = "something other than muster writes to the connection";
      return OnEndOfOutput();
    }
    hooks_.on_message(message);
  }
}

void SshLink::ReadErrors() {
  if (const std::optional<std::string> bytes = ReadChunk(errors_.get())) {
    error_text_ += *bytes;
    error_text_.erase(
        0, error_text_.size() - std::min(error_text_.size(), kMaxErrorBytes));
    return;
  }
  errors_watch_.reset();
  if (!socket_watch_) closing_timer_.Start(absl::ZeroDuration());
}

void SshLink::OnEndOfOutput() {
  socket_watch_.reset();
  closing_timer_.Start(errors_watch_ ? kTimeForErrors : absl::ZeroDuration());
}

}  // namespace muster
