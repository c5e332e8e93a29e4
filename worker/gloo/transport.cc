#include "worker/gloo/transport.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace muster::worker {

template <typename Wait>
void WatchedTransport::Watch(Wait wait, std::function<void()> abort) {
  const auto set_abort = [this](std::function<void()> action) {
    const std::lock_guard lock(abort_mutex_);
    abort_ = std::move(action);
    return interrupted_;
  };
  const absl::Cleanup clear = [&] { set_abort(nullptr); };
  // Gloo's algorithms ignore an aborted wait, so unwind them instead.
  if (set_abort(std::move(abort)) || !wait()) {
    throw std::runtime_error("interrupted");
  }
}

class WatchedTransport::WatchedBuffer : public gloo::transport::UnboundBuffer {
 public:
  WatchedBuffer(WatchedTransport& transport, void* data, size_t bytes)
      : UnboundBuffer(data, bytes),
        transport_(transport),
        inner_(transport.inner_->createUnboundBuffer(data, bytes)) {}

  void send(int peer, uint64_t slot, size_t offset, size_t bytes) override {
    transport_.last_peer_ = peer;
    receivers_.push_back(peer);
    inner_->send(peer, slot, offset, bytes);
  }

  void recv(int peer, uint64_t slot, size_t offset, size_t bytes) override {
    transport_.last_peer_ = peer;
    senders_.push_back(peer);
    inner_->recv(peer, slot, offset, bytes);
  }

  void recv(std::vector<int> peers, uint64_t slot, size_t offset,
            size_t bytes) override {
    inner_->recv(std::move(peers), slot, offset, bytes);
  }

  bool waitSend(int* peer, Milliseconds /*step_timeout*/) override {
    return Wait(receivers_, peer, &UnboundBuffer::waitSend);
  }

  bool waitRecv(int* peer, Milliseconds /*step_timeout*/) override {
    return Wait(senders_, peer, &UnboundBuffer::waitRecv);
  }

  void abortWaitSend() override { inner_->abortWaitSend(); }
  void abortWaitRecv() override { inner_->abortWaitRecv(); }

 private:
  bool Wait(std::vector<int>& pending, int* peer,
            bool (UnboundBuffer::*wait)(int*, Milliseconds)) {
    if (!pending.empty()) transport_.last_peer_ = pending.front();
    int done = -1;
    transport_.Watch(
        [&] { return (*inner_.*wait)(&done, transport_.deadline_.Left()); },
        [this] {
          abortWaitSend();
          abortWaitRecv();
        });
    if (const auto found = std::ranges::find(pending, done);
        found != pending.end()) {
      pending.erase(found);
    }
    if (peer != nullptr) *peer = done;
    return true;
  }

  WatchedTransport& transport_;
  const std::unique_ptr<UnboundBuffer> inner_;
  // The ranks of the transfers under way.
  std::vector<int> receivers_;
  std::vector<int> senders_;
};

WatchedTransport::WatchedTransport(
    std::shared_ptr<gloo::transport::Context> inner)
    : Context(inner->rank, inner->size), inner_(std::move(inner)) {}

void WatchedTransport::Begin(const Deadline& deadline) {
  const std::lock_guard lock(abort_mutex_);
  deadline_ = deadline;
  interrupted_ = false;
}

void WatchedTransport::Interrupt() {
  const std::lock_guard lock(abort_mutex_);
  interrupted_ = true;
  if (abort_) abort_();
}

void WatchedTransport::Connect(int peer, const std::vector<char>& address) {
  last_peer_ = peer;
  gloo::transport::Pair& pair = *getPair(peer);
  Watch(
      [&] {
        pair.connect(address);
        return true;
      },
      [&pair] { pair.close(); });
}

std::unique_ptr<gloo::transport::Pair>& WatchedTransport::getPair(int peer) {
  return inner_->getPair(peer);
}

std::unique_ptr<gloo::transport::Pair>& WatchedTransport::createPair(int peer) {
  // A pair takes its timeout now, and waits five times as long to connect.
  inner_->setTimeout(deadline_.Left() / 5 + Milliseconds(1));
  return inner_->createPair(peer);
}

std::unique_ptr<gloo::transport::UnboundBuffer>
WatchedTransport::createUnboundBuffer(void* data, size_t bytes) {
  return std::make_unique<WatchedBuffer>(*this, data, bytes);
}

}  // namespace muster::worker
