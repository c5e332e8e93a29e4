#ifndef WORKER_GLOO_TRANSPORT_H_
#define WORKER_GLOO_TRANSPORT_H_

#include <gloo/transport/context.h>

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "worker/core/deadline.h"

namespace muster::worker {

// Wraps a Gloo transport. Gloo's algorithms restart their timeout at every step
// and cannot be interrupted; on this transport, all waits of a call share one
// deadline and another thread can end them. A wait that fails throws.
//
// Only Interrupt is thread-safe.
class WatchedTransport : public gloo::transport::Context {
 public:
  explicit WatchedTransport(std::shared_ptr<gloo::transport::Context> inner);

  // Starts a call.
  void Begin(const Deadline& deadline);

  // Ends the wait under way, and fails the call's later ones.
  void Interrupt();

  // Connects the pair for `peer` to that rank's address for this one.
  void Connect(int peer, const std::vector<char>& address);

  // The rank that the latest step dealt with, to name it after an error.
  int last_peer() const { return last_peer_; }

  std::unique_ptr<gloo::transport::Pair>& getPair(int peer) override;
  std::unique_ptr<gloo::transport::Pair>& createPair(int peer) override;
  std::unique_ptr<gloo::transport::UnboundBuffer> createUnboundBuffer(
      void* data, size_t bytes) override;

 private:
  class WatchedBuffer;

  // Runs `wait`, which `abort` can end from another thread.
  template <typename Wait>
  void Watch(Wait wait, std::function<void()> abort);

  const std::shared_ptr<gloo::transport::Context> inner_;
  Deadline deadline_{Milliseconds(0)};
  int last_peer_ = -1;

  std::mutex abort_mutex_;
  bool interrupted_ = false;
  std::function<void()> abort_;
};

}  // namespace muster::worker

#endif  // WORKER_GLOO_TRANSPORT_H_
