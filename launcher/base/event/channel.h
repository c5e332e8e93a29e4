#ifndef LAUNCHER_BASE_EVENT_CHANNEL_H_
#define LAUNCHER_BASE_EVENT_CHANNEL_H_

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/framing.h"
#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"

namespace muster {

// Framed messages, with descriptors, on a Unix stream socket. Never blocks.
// Either callback may destroy the channel.
class Channel {
 public:
  static constexpr size_t kMaxDescriptors = 4;

  Channel(Loop& loop, UniqueFd socket,
          std::function<void(const std::string&)> on_message,
          std::function<void()> on_closed);

  void Send(const std::string& payload, std::vector<UniqueFd> descriptors = {});

  // The next of the descriptors that came with the messages so far.
  UniqueFd TakeDescriptor();

  // The peer sees the end, after what was sent.
  void FinishSending();

 private:
  struct Outgoing {
    std::string bytes;
    std::vector<UniqueFd> descriptors;
  };

  void Flush();
  void Receive();
  void Close();

  UniqueFd socket_;
  std::optional<FdWatch> watch_;
  std::function<void(const std::string&)> on_message_;
  std::function<void()> on_closed_;
  FrameReader reader_;
  std::deque<UniqueFd> received_;
  std::deque<Outgoing> outbox_;
  bool finishing_ = false;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace muster

#endif  // LAUNCHER_BASE_EVENT_CHANNEL_H_
