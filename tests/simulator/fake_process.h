#ifndef TESTS_SIMULATOR_FAKE_PROCESS_H_
#define TESTS_SIMULATOR_FAKE_PROCESS_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "launcher/core/master/roster.h"
#include "proto/control.pb.h"
#include "tests/simulator/network.h"

namespace muster::simulator {

class FakeProcess;
struct World;

struct Stream {
  FakeProcess& server;
  LinkId link = 0;
  Pipe& up;
  Pipe& down;
  // At the client's end; null where nobody reads.
  std::function<void(std::shared_ptr<const proto::MasterMessage>)> on_message;
  std::function<void()> on_closed;
  bool server_closed = false;
  proto::Hello hello;
  uint64_t master_id = 0;
};

// What a node and a standing master have in common: a loop that can be frozen
// or killed, the machine's clock, and ports that accept streams.
class FakeProcess {
 public:
  FakeProcess(World& world, int machine);
  FakeProcess(const FakeProcess&) = delete;
  FakeProcess& operator=(const FakeProcess&) = delete;
  virtual ~FakeProcess() = default;

  // Runs an event in the process: later if it is stopped, never if it is gone.
  void Deliver(std::function<void(absl::Time now)> event);

  // Two independent reasons to be stopped.
  void SetFrozen(bool frozen);
  void SetSuspended(bool suspended);
  // The kernel closes its streams.
  virtual void Kill();
  // Unlike Kill, closes no stream, so peers notice only silence.
  virtual void PowerOff() { alive_ = false; }
  // The machine is back, and resets the streams that others still hold open.
  void CloseAccepted();

  bool Listens(uint32_t port) const { return alive_ && ports_.contains(port); }
  Stream& Accept(int from_machine);
  // The client's actions.
  void SendToServer(Stream& stream, const proto::AgentMessage& message);
  void CloseFromClient(Stream& stream);
  void Reset(Stream& stream);

  int machine() const { return machine_; }
  const std::string& name() const { return name_; }
  bool alive() const { return alive_; }
  absl::Time Now() const;
  Micros Until(absl::Time time) const;

 protected:
  // Returns when it wants to be called again.
  virtual absl::Time Tick(absl::Time now) = 0;
  virtual void OnAccepted(LinkId link, const proto::AgentMessage& message,
                          absl::Time now) = 0;
  virtual void OnAcceptedClosed(LinkId link, absl::Time now) = 0;

  void OpenPort(uint32_t port) { ports_.insert(port); }
  void SendToClient(LinkId link, const proto::MasterMessage& message);
  void CloseFromServer(LinkId link);
  void TickAt(absl::Time time);
  World& world() const { return world_; }

 private:
  void Continue();
  void TellOfClose(Stream& stream);

  World& world_;
  const int machine_;
  const std::string name_;
  bool alive_ = true;
  bool frozen_ = false;
  bool suspended_ = false;
  std::vector<std::function<void(absl::Time)>> backlog_;
  absl::Time wake_at_ = absl::InfiniteFuture();
  std::set<uint32_t> ports_;
  std::deque<Stream> accepted_;  // by link, from 1
};

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_FAKE_PROCESS_H_
