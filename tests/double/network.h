#ifndef TESTS_DOUBLE_NETWORK_H_
#define TESTS_DOUBLE_NETWORK_H_

// TCP between ranks, driven by the engine's tasks.

#include <netinet/in.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "common/unique_fd.h"
#include "tests/double/message.h"

namespace muster::doubles {

union Address {
  sockaddr_in6 v6;
  sockaddr_in v4;
  sockaddr any;
};

// The address of the interface that NCCL would use. Fixed at the first call.
const std::optional<Address>& LocalAddress();

// A connection that carries messages and never blocks.
class Link {
 public:
  explicit Link(UniqueFd socket);
  static std::unique_ptr<Link> Connect(const Address& address);

  void Send(const Header& header, std::string body = "");

  // Moves bytes both ways. Call it in each round.
  void Pump();
  std::optional<Message> Receive();

  // Everything sent has been handed to the kernel.
  bool flushed() const { return output_.empty(); }
  // Nothing more will arrive, though Receive may still have messages.
  bool closed() const { return !socket_.valid(); }

 private:
  void Flush();
  // Reads more of `arriving_`, and returns what recv() did.
  ssize_t ReadSome();

  UniqueFd socket_;
  Message arriving_;
  size_t arrived_ = 0;  // Of its header and body together.
  std::deque<Message> input_;
  std::deque<std::string> output_;
  size_t written_ = 0;  // Of the first output.
};

class Listener {
 public:
  // Listens on a free port of `address`. Returns null on failure.
  static std::unique_ptr<Listener> Open(Address address);

  // Returns null if nobody is waiting. Call it in each round until it does.
  std::unique_ptr<Link> Accept();

  const Address& address() const { return address_; }

 private:
  UniqueFd socket_;
  Address address_ = {};
};

}  // namespace muster::doubles

#endif  // TESTS_DOUBLE_NETWORK_H_
