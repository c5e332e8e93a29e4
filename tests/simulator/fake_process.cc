#include "tests/simulator/fake_process.h"

#include <cmath>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/simulator/message_text.h"
#include "tests/simulator/world.h"

namespace muster::simulator {

FakeProcess::FakeProcess(World& world, int machine)
    : world_(world), machine_(machine), name_(absl::StrCat("n", machine)) {
  world.machines[machine].powered = true;
  world.machines[machine].processes.push_back(this);
}

absl::Time FakeProcess::Now() const {
  const Machine& own = world_.machines[machine_];
  return absl::FromUnixMicros(
      own.clock_offset +
      std::llround(static_cast<double>(world_.schedule.now()) *
                   own.clock_rate));
}

Micros FakeProcess::Until(absl::Time time) const {
  if (time <= Now()) return 0;
  return 1 + std::llround(absl::ToDoubleMicroseconds(time - Now()) /
                          world_.machines[machine_].clock_rate);
}

void FakeProcess::Deliver(std::function<void(absl::Time)> event) {
  if (!alive_) return;
  if (frozen_ || suspended_) return backlog_.push_back(std::move(event));
  const absl::Time now = Now();
  event(now);
  TickAt(Tick(now));
}

void FakeProcess::TickAt(absl::Time time) {
  if (time >= wake_at_) return;
  wake_at_ = time;
  world_.schedule.After(Until(time), [this, time] {
    if (wake_at_ != time) return;
    wake_at_ = absl::InfiniteFuture();
    Deliver([](absl::Time) {});
  });
}

void FakeProcess::SetFrozen(bool frozen) {
  frozen_ = frozen;
  Continue();
}

void FakeProcess::SetSuspended(bool suspended) {
  suspended_ = suspended;
  Continue();
}

void FakeProcess::Continue() {
  if (frozen_ || suspended_ || backlog_.empty()) return;
  // The timers may fire before what has arrived is read, or after.
  if (world_.schedule.Percent(50)) Deliver([](absl::Time) {});
  for (auto& event : std::exchange(backlog_, {})) Deliver(std::move(event));
}

void FakeProcess::Kill() {
  if (std::exchange(alive_, false)) CloseAccepted();
}

void FakeProcess::CloseAccepted() {
  for (const Stream& stream : accepted_) CloseFromServer(stream.link);
}

Stream& FakeProcess::Accept(int from_machine) {
  Network& network = world_.network;
  return accepted_.emplace_back(
      Stream{.server = *this,
             .link = accepted_.size() + 1,
             .up = network.NewPipe(from_machine, machine_),
             .down = network.NewPipe(machine_, from_machine)});
}

void FakeProcess::SendToServer(Stream& stream,
                               const proto::AgentMessage& message) {
  world_.schedule.Trace(name_, [&] {
    return absl::StrCat("is sent by n", stream.up.from, ": ", TextOf(message));
  });
  if (message.has_hello()) stream.hello = message.hello();
  const auto shared = std::make_shared<proto::AgentMessage>(message);
  world_.network.Send(stream.up, [this, &stream, shared] {
    Deliver([this, &stream, shared](absl::Time now) {
      if (!stream.server_closed) OnAccepted(stream.link, *shared, now);
    });
  });
}

void FakeProcess::CloseFromClient(Stream& stream) {
  world_.network.Send(stream.up, [this, &stream] { TellOfClose(stream); });
}

void FakeProcess::Reset(Stream& stream) {
  Network::Break(stream.up);
  Network::Break(stream.down);
  world_.schedule.After(world_.network.Delay(),
                        [this, &stream] { TellOfClose(stream); });
  stream.on_closed();
}

void FakeProcess::TellOfClose(Stream& stream) {
  Deliver([this, &stream](absl::Time now) {
    if (!std::exchange(stream.server_closed, true))
      OnAcceptedClosed(stream.link, now);
  });
}

void FakeProcess::SendToClient(LinkId link,
                               const proto::MasterMessage& message) {
  Stream& stream = accepted_[link - 1];
  world_.schedule.Trace(name_, [&] {
    return absl::StrCat("as master, to n", stream.down.to, ": ",
                        TextOf(message));
  });
  if (message.has_welcome()) stream.master_id = message.welcome().master_id();
  world_.OnMasterSays(*this, stream, message);
  if (!stream.on_message || stream.server_closed) return;
  const auto shared = std::make_shared<proto::MasterMessage>(message);
  world_.network.Send(stream.down,
                      [&stream, shared] { stream.on_message(shared); });
}

void FakeProcess::CloseFromServer(LinkId link) {
  Stream& stream = accepted_[link - 1];
  if (std::exchange(stream.server_closed, true) || !stream.on_closed) return;
  world_.network.Send(stream.down, [&stream] { stream.on_closed(); });
}

}  // namespace muster::simulator
