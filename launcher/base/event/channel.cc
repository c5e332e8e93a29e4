#include "launcher/base/event/channel.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

namespace muster {
namespace {

// A message header with room for descriptors.
struct SocketMessage {
  SocketMessage(char* data, size_t size) : vector{data, size} {
    header.msg_iov = &vector;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  SocketMessage(const SocketMessage&) = delete;
  SocketMessage& operator=(const SocketMessage&) = delete;

  iovec vector;
  msghdr header{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(Channel::kMaxDescriptors *
                                               sizeof(int))> control{};
};

void AttachDescriptors(const std::vector<UniqueFd>& descriptors,
                       msghdr& header) {
  const size_t bytes = descriptors.size() * sizeof(int);
  cmsghdr* rights = CMSG_FIRSTHDR(&header);
  header.msg_controllen = descriptors.empty() ? 0 : CMSG_SPACE(bytes);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(bytes);
  for (size_t i = 0; i < descriptors.size(); ++i) {
    const int fd = descriptors[i].get();
    std::memcpy(CMSG_DATA(rights) + i * sizeof fd, &fd, sizeof fd);
  }
}

}  // namespace

Channel::Channel(Loop& loop, UniqueFd socket,
                 std::function<void(const std::string&)> on_message,
                 std::function<void()> on_closed)
    : socket_(std::move(socket)),
      on_message_(std::move(on_message)),
      on_closed_(std::move(on_closed)) {
  watch_.emplace(loop, socket_.get(), [this](FdWatch::Events ready) {
    if (ready.write) Flush();
    if (ready.read) Receive();
  });
}

void Channel::Send(const std::string& payload,
                   std::vector<UniqueFd> descriptors) {
  outbox_.push_back({Frame(payload), std::move(descriptors)});
  if (outbox_.size() == 1) Flush();
}

UniqueFd Channel::TakeDescriptor() {
  if (received_.empty()) return {};
  UniqueFd fd = std::move(received_.front());
  received_.pop_front();
  return fd;
}

void Channel::FinishSending() {
  finishing_ = true;
  Flush();
}

void Channel::Flush() {
  while (!outbox_.empty()) {
    Outgoing& next = outbox_.front();
    SocketMessage socket_message(next.bytes.data(), next.bytes.size());
    AttachDescriptors(next.descriptors, socket_message.header);
    const ssize_t sent =
        sendmsg(socket_.get(), &socket_message.header, MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN) break;
    if (sent < 0) {
      // Drop the output and shut down. Both sides then read the end of the
      // stream.
      outbox_.clear();
      finishing_ = true;
      break;
    }
    next.descriptors.clear();
    next.bytes.erase(0, sent);
    if (next.bytes.empty()) outbox_.pop_front();
  }
  if (outbox_.empty() && finishing_) shutdown(socket_.get(), SHUT_WR);
  if (watch_) watch_->WaitFor({.read = true, .write = !outbox_.empty()});
}

void Channel::Receive() {
  std::array<char, 16384> buffer;
  SocketMessage socket_message(buffer.data(), buffer.size());
  const ssize_t size =
      recvmsg(socket_.get(), &socket_message.header, MSG_CMSG_CLOEXEC);
  if (size < 0 && errno == EAGAIN) return;
  if (size <= 0) return Close();

  const cmsghdr* rights = CMSG_FIRSTHDR(&socket_message.header);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(rights) + at, sizeof fd);
      received_.emplace_back(fd);
    }
  }
  reader_.Append({buffer.data(), static_cast<size_t>(size)});
  const auto on_message = on_message_;
  for (const std::weak_ptr<bool> alive = alive_; !alive.expired();) {
    const absl::StatusOr<std::optional<std::string>> next = reader_.Next();
    if (!next.ok()) return Close();
    const std::optional<std::string>& payload = *next;
    if (!payload) return;
    on_message(*payload);
  }
}

void Channel::Close() {
  watch_.reset();
  std::exchange(on_closed_, nullptr)();
}

}  // namespace muster
