#include "tests/simulator/fake_node.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/version.h"
#include "launcher/base/wording.h"

namespace muster::simulator {
namespace {

constexpr uint32_t kEndpointPort = 29400;

std::string AddressOf(int machine) { return absl::StrCat("10.0.0.", machine); }

int MachineAt(const proto::Address& address) {
  return address.host().back() - '0';
}

proto::Address Endpoint() {
  proto::Address address;
  address.set_host(AddressOf(0));
  address.set_port(kEndpointPort);
  return address;
}

AgentSettings NewSettings(World& world, int machine) {
  AgentSettings settings{
      .endpoint = Endpoint(),
      .connect_timeout = JoinTimeout(world.rules),
      .grace = absl::Microseconds(world.lease * (1 + machine % 3) / 2),
      .has_preflight = machine % 2 == 1};
  proto::Hello& hello = settings.hello;
  hello.set_protocol(kProtocolVersion);
  *hello.mutable_rules() = world.rules;
  hello.set_node_id(world.schedule.Bits() | 1);
  hello.set_host(absl::StrCat("n", machine));
  hello.set_pid(static_cast<int>(world.nodes.size()));
  hello.set_workers(1 + machine % 2);
  if (world.rules.static_ranks()) hello.set_node_rank(machine);
  return settings;
}

}  // namespace

FakeNode::FakeNode(World& world, int machine)
    : world_(world),
      machine_(machine),
      clock_offset_(world.schedule.Between(0, 1'000'000 * kSecond)),
      clock_rate_(1 +
                  static_cast<double>(world.schedule.Between(-20, 20)) / 1000),
      port_(machine == 0 ? kEndpointPort : 40000 + world.nodes.size()),
      settings_(NewSettings(world, machine)),
      workers_(world, *this, settings_.hello.workers()),
      agent_(settings_, *this, workers_, *this, Now()) {
  if (machine == 0 || world.rules.failover()) {
    master_.emplace(MasterIdentity{.master_id = world.schedule.Bits() | 1,
                                   .host_node = id(),
                                   .host = name(),
                                   .at_endpoint = machine == 0},
                    world.rules, static_cast<Master::Actions&>(*this));
  }
  TickAt(Now());
}

absl::Time FakeNode::Now() const {
  return absl::FromUnixMicros(
      clock_offset_ +
      std::llround(static_cast<double>(world_.schedule.now()) * clock_rate_));
}

Micros FakeNode::Until(absl::Time time) const {
  if (time <= Now()) return 0;
  return std::llround(absl::ToDoubleMicroseconds(time - Now()) / clock_rate_) +
         1;
}

void FakeNode::Deliver(std::function<void(Agent&, absl::Time)> event) {
  if (!alive_) return;
  if (frozen_) return backlog_.push_back(std::move(event));
  event(agent_, Now());
  Tick();
}

void FakeNode::Tick() {
  const absl::Time now = Now();
  agent_.Tick(now);
  if (master_ && master_->next_tick() <= now) master_->Tick(now);
  if (exit_status_ && !(master_ && master_->GoodbyeUntil() > now))
    return Kill();
  TickAt(master_ ? std::min(agent_.next_tick(), master_->next_tick())
                 : agent_.next_tick());
}

void FakeNode::TickAt(absl::Time time) {
  if (time >= wake_at_) return;
  wake_at_ = time;
  world_.schedule.After(Until(time), [this, time] {
    if (wake_at_ != time) return;
    wake_at_ = absl::InfiniteFuture();
    Deliver([](Agent&, absl::Time) {});
  });
}

void FakeNode::Thaw() {
  frozen_ = false;
  // The timers may fire before what has arrived is read, or after.
  if (alive_ && world_.schedule.Percent(50)) Tick();
  for (auto& event : std::exchange(backlog_, {})) Deliver(std::move(event));
}

void FakeNode::Kill() {
  if (!std::exchange(alive_, false)) return;
  world_.checker.OnNodeGone(id());
  HangUp();
  for (const Stream& stream : accepted_) Close(stream.link);
  workers_.Sweep(settings_.grace);
}

void FakeNode::PowerOff() {
  if (!std::exchange(alive_, false)) return;
  powered_ = false;
  world_.checker.OnNodeGone(id());
  workers_.KillAll();
}

void FakeNode::Reboot() {
  for (const Stream& stream : accepted_) Close(stream.link);
}

void FakeNode::ResetStream() {
  if (!alive_ || stream_ == nullptr || stream_->server == this) return;
  Stream& stream = *stream_;
  Network::Break(stream.up);
  Network::Break(stream.down);
  world_.schedule.After(world_.network.Delay(),
                        [&stream] { TellServerOfClose(stream); });
  TellClientOfClose(stream);
}

FakeNode* FakeNode::Listening(const proto::Address& address) const {
  for (FakeNode& node : world_.nodes) {
    if (node.alive_ && node.master_ && node.machine_ == MachineAt(address) &&
        node.port_ == address.port()) {
      return &node;
    }
  }
  return nullptr;
}

FakeNode::Stream& FakeNode::Connect(FakeNode& server) {
  Network& network = world_.network;
  return server.accepted_.emplace_back(
      Stream{.client = this,
             .server = &server,
             .link = server.accepted_.size() + 1,
             .up = network.NewPipe(machine_, server.machine_),
             .down = network.NewPipe(server.machine_, machine_)});
}

void FakeNode::Dial(const proto::Address& address, absl::Duration timeout) {
  const int target = MachineAt(address);
  const auto latest = std::find_if(
      world_.nodes.rbegin(), world_.nodes.rend(),
      [target](const FakeNode& node) { return node.machine_ == target; });
  const bool answers = world_.network.Reaches(machine_, target) &&
                       world_.network.Reaches(target, machine_) &&
                       (latest == world_.nodes.rend() || latest->powered_);
  const Micros delay =
      answers ? world_.network.Delay() : absl::ToInt64Microseconds(timeout);
  world_.schedule.After(delay, [=, this] {
    Deliver([=, this](Agent& agent, absl::Time now) {
      FakeNode* server = answers ? Listening(address) : nullptr;
      world_.schedule.Trace(name(), [&] {
        return absl::StrCat("dialled ", HostPort(address), ": ",
                            server != nullptr ? "connected"
                            : answers         ? "refused"
                                              : "timed out");
      });
      if (exit_status_) return;
      if (server == nullptr)
        return agent.OnDialFailed({.refused = answers}, now);
      HangUp();
      stream_ = &Connect(*server);
      agent.OnConnected({AddressOf(machine_), address.host(), port_}, now);
    });
  });
}

void FakeNode::Send(const proto::AgentMessage& message) {
  for (const auto* status : {&message.status(), &message.hello().status()}) {
    unfit_ = unfit_ || !status->unfit().empty() || status->drained();
  }
  if (stream_ != nullptr) SendOn(*stream_, message);
}

void FakeNode::SendOn(Stream& stream, const proto::AgentMessage& message) {
  world_.schedule.Trace(name(), [&] {
    return "to " + stream.server->name() + ": " + message.GetTypeName();
  });
  const auto shared = std::make_shared<proto::AgentMessage>(message);
  world_.network.Send(stream.up, [&stream, shared] {
    stream.server->Deliver([&stream, shared](Agent&, absl::Time now) {
      std::optional<Master>& master = stream.server->master_;
      if (master && !stream.server_closed) {
        master->OnMessage(stream.link, *shared, now);
      }
    });
  });
}

void FakeNode::HangUp() {
  if (stream_ == nullptr) return;
  Stream& stream = *std::exchange(stream_, nullptr);
  world_.network.Send(stream.up, [&stream] { TellServerOfClose(stream); });
}

void FakeNode::TellServerOfClose(Stream& stream) {
  stream.server->Deliver([&stream](Agent&, absl::Time now) {
    std::optional<Master>& master = stream.server->master_;
    if (master && !std::exchange(stream.server_closed, true)) {
      master->OnClosed(stream.link, now);
    }
  });
}

void FakeNode::TellClientOfClose(Stream& stream) {
  stream.client->Deliver([&stream](Agent& agent, absl::Time now) {
    if (stream.client->stream_ == &stream) agent.OnClosed(now);
  });
}

void FakeNode::Follow(const std::optional<Leader>& leader) {
  if (master_) master_->OnLeader(leader);
}

absl::StatusOr<StoreOffer> FakeNode::ResetStore(const proto::Prepare& prepare) {
  world_.checker.Require(!workers_.any_alive(),
                         "a store was closed while workers used it");
  const bool serves = prepare.has_node_rank() && prepare.node_rank() == 0;
  empty_store_ = serves ? world_.schedule.Between(1, 65535) : 0;
  return StoreOffer{.port = empty_store_, .served = serves};
}

bool FakeNode::TakeEmptyStore(const proto::Start& start) {
  return std::exchange(empty_store_, 0) == start.store().port() &&
         start.store().port() != 0;
}

void FakeNode::Say(const std::string& line) {
  world_.schedule.Trace(name(), [&] { return "says: " + line; });
}

void FakeNode::Report(const proto::Verdict& verdict) {
  world_.schedule.Trace(name(),
                        [&] { return "reports " + verdict.GetTypeName(); });
  if (verdict.final()) world_.checker.OnFinalVerdict(verdict);
}

void FakeNode::Exit(int status, const std::string& reason) {
  world_.schedule.Trace(
      name(), [&] { return absl::StrCat("EXITS with ", status, " ", reason); });
  world_.checker.Require(!workers_.any_alive(),
                         "guarantee 6: a worker outlives its node");
  exit_status_ = status;
  HangUp();
  world_.schedule.After(2 * kSecond, [this] { Kill(); });
}

void FakeNode::Send(LinkId link, const proto::MasterMessage& message) {
  Stream& stream = accepted_[link - 1];
  world_.schedule.Trace(name(), [&] {
    return "as master, to " + stream.client->name() + ": " +
           message.GetTypeName();
  });
  if (message.has_welcome()) stream.master_id = message.welcome().master_id();
  world_.checker.OnMasterSays(stream.master_id, message);
  const auto shared = std::make_shared<proto::MasterMessage>(message);
  world_.network.Send(stream.down, [&stream, shared] {
    stream.client->Deliver([&stream, shared](Agent& agent, absl::Time now) {
      if (stream.client->stream_ != &stream) return;
      stream.client->master_id_ = stream.master_id;
      agent.OnMessage(*shared, now);
    });
  });
}

void FakeNode::Close(LinkId link) {
  Stream& stream = accepted_[link - 1];
  if (std::exchange(stream.server_closed, true)) return;
  world_.network.Send(stream.down, [&stream] { TellClientOfClose(stream); });
}

void FakeNode::InviteEndpoint(const proto::Invite& invite) {
  FakeNode* server = Listening(Endpoint());
  if (server == nullptr || !world_.network.Reaches(machine_, 0) ||
      !world_.network.Reaches(0, machine_)) {
    return;
  }
  proto::AgentMessage message;
  *message.mutable_invite() = invite;
  SendOn(Connect(*server), message);
}

void FakeNode::Invited(const proto::Address& master) {
  agent_.OnInvite(master, Now());
}

}  // namespace muster::simulator
