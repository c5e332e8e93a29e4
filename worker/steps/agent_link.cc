// A loop under `muster run`: the worker's end of proto/snapshot.proto.
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/bootstrap.h"
#include "common/framing.h"
#include "common/snapshot/rules.h"
#include "common/status_macros.h"
#include "common/version.h"
#include "worker/core/agent_socket.h"
#include "worker/core/signals.h"
#include "worker/steps/loop_link.h"
#include "worker/steps/stop_signal.h"

namespace muster::worker {
namespace {

using proto::LoopRequest;

absl::Status AgentGone() {
  return absl::AbortedError(
      "This node's agent has gone, so the job is over. Its messages on stderr "
      "may say why.");
}

class AgentLink : public LoopLink {
 public:
  AgentLink(UniqueFd socket, const LoopSettings& settings,
            LoopListener& listener)
      : socket_(std::move(socket)),
        timeout_(settings.timeout),
        listener_(listener) {
    LoopRequest request;
    LoopRequest::Open& open = *request.mutable_open();
    open.set_protocol(kProtocolVersion);
    open.set_version(kVersion);
    open.set_ticket(
        Lookup(settings.environment, kWorkerTicketVariable).value_or(""));
    *open.mutable_options() = settings.options;
    Post(request);
    const AllSignalsBlocked blocked;
    reader_ = std::thread([this] { Listen(); });
  }

  ~AgentLink() override {
    closing_ = true;
    shutdown(socket_.get(), SHUT_RDWR);
    reader_.join();
  }

  void Send(const proto::LoopStatus& status) override {
    LoopRequest request;
    *request.mutable_status() = status;
    Post(request);
  }

  absl::StatusOr<UniqueFd> Reserve(const proto::Part& part) override {
    LoopRequest request;
    *request.mutable_reserve() = part;
    return AskForFile(request);
  }

  void Commit(uint64_t step) override {
    LoopRequest request;
    request.set_commit(step);
    Post(request);
  }

  absl::StatusOr<UniqueFd> Read(const proto::Part& part) override {
    LoopRequest request;
    *request.mutable_read() = part;
    ASSIGN_OR_RETURN(UniqueFd file, AskForFile(request));
    if (file.valid()) return file;
    return absl::UnavailableError(
        "The agent could not pass the state on. Raise `ulimit -n`.");
  }

 private:
  // Errors are left to the reading thread.
  void Post(const LoopRequest& request) {
    const std::string frame = Frame(request.SerializeAsString());
    const std::lock_guard lock(send_mutex_);
    for (std::string_view rest = frame; !rest.empty();) {
      const ssize_t sent =
          send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
      if (sent < 0 && errno == EINTR) continue;
      if (sent < 0) {
        shutdown(socket_.get(), SHUT_RDWR);
        return;
      }
      rest.remove_prefix(sent);
    }
  }

  absl::StatusOr<UniqueFd> AskForFile(const LoopRequest& request) {
    Post(request);
    const Deadline deadline(timeout_);
    std::unique_lock lock(mutex_);
    answered_.wait_until(lock, deadline.time(),
                         [&] { return closed_ || answer_; });
    if (answer_) return *std::exchange(answer_, std::nullopt);
    if (closed_) return AgentGone();
    shutdown(socket_.get(), SHUT_RDWR);
    return absl::DeadlineExceededError(absl::StrFormat(
        "This node's agent found no room for a snapshot within %s. Check that "
        "the folder answers.",
        deadline.ToString()));
  }

  void Listen() {
    while (true) {
      std::array<pollfd, 2> ready = {
          {{socket_.get(), POLLIN}, {StopSignalFd(), POLLIN}}};
      poll(ready.data(), ready.size(), -1);
      if (TakeStopSignal()) listener_.OnSignal();
      if (ready[0].revents != 0 && !Receive()) break;
    }
    if (!closing_) listener_.OnFailure(AgentGone());
    const std::lock_guard lock(mutex_);
    closed_ = true;
    answered_.notify_all();
  }

  // False once the connection is of no more use.
  bool Receive() {
    std::array<char, 4096> chunk;
    iovec vector = {chunk.data(), chunk.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control = {};
    msghdr header = {.msg_iov = &vector,
                     .msg_iovlen = 1,
                     .msg_control = control.data(),
                     .msg_controllen = control.size()};
    const ssize_t size = recvmsg(socket_.get(), &header, MSG_CMSG_CLOEXEC);
    if (size <= 0) return size < 0 && errno == EINTR;
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&header)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
      received_.Reset(fd);
    }
    frames_.Append({chunk.data(), static_cast<size_t>(size)});
    while (true) {
      const auto frame = frames_.Next();
      if (!frame.ok()) return false;
      const std::optional<std::string>& payload = *frame;
      if (!payload) return true;
      proto::LoopReply reply;
      if (!reply.ParseFromString(*payload)) return false;
      if (reply.has_start()) listener_.OnStart(reply.start());
      if (reply.has_plan()) listener_.OnPlan(reply.plan());
      if (!reply.has_file()) continue;
      const std::lock_guard lock(mutex_);
      answer_ = std::move(received_);
      answered_.notify_all();
    }
  }

  const UniqueFd socket_;
  const Milliseconds timeout_;
  LoopListener& listener_;
  std::atomic<bool> closing_ = false;
  std::mutex send_mutex_;

  // Only for the reading thread.
  FrameReader frames_;
  UniqueFd received_;

  std::mutex mutex_;
  std::condition_variable answered_;
  std::optional<UniqueFd> answer_;
  bool closed_ = false;

  std::thread reader_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LoopLink>> LinkToAgent(
    const LoopSettings& settings, LoopListener& listener) {
  ASSIGN_OR_RETURN(
      UniqueFd socket,
      ConnectToAgent(
          settings.environment.at(kAgentSocketVariable) + kLoopSocketSuffix,
          Deadline(settings.timeout)));
  return std::make_unique<AgentLink>(std::move(socket), settings, listener);
}

}  // namespace muster::worker
