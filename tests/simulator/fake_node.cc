#include "tests/simulator/fake_node.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/version.h"
#include "launcher/base/wording.h"
#include "launcher/core/diagnosis/link_results.h"
#include "tests/simulator/message_text.h"
#include "tests/simulator/world.h"

namespace muster::simulator {
namespace {

AgentSettings NewSettings(World& world, int machine) {
  const Machine& own = world.machines[machine];
  const proto::JobRules& rules = world.setup.rules;
  AgentSettings settings{
      .endpoint = World::AddressOf(world.EndpointMachine(), kEndpointPort),
      .connect_timeout = JoinTimeout(rules),
      .grace = absl::Microseconds(own.grace),
      .hang_timeout = absl::Microseconds(world.setup.hang_timeout),
      .has_preflight = own.has_preflight};
  proto::Hello& hello = settings.hello;
  hello.set_protocol(kProtocolVersion);
  *hello.mutable_rules() = rules;
  hello.set_node_id(world.schedule.Bits() | 1);
  hello.set_host(absl::StrCat("n", machine));
  hello.set_machine(hello.host());
  hello.set_pid(static_cast<int>(world.nodes.size()));
  hello.set_workers(own.workers);
  hello.add_interface_addresses(World::AddressOf(machine, 0).host());
  if (rules.static_ranks()) hello.set_node_rank(machine);
  if (world.setup.has_racks)
    hello.set_location(absl::StrCat("rack", RackOf(machine)));
  return settings;
}

MasterLink::Settings LinkSettings(World& world, int machine) {
  return {.hosting = !world.setup.rules.static_ranks() ? Hosting::kIfLocal
                     : machine == 0                    ? Hosting::kAlways
                                                       : Hosting::kNever,
          .identity = {.master_id = world.schedule.Bits() | 1,
                       .origin_us = world.schedule.now() + 1}};
}

}  // namespace

FakeNode::FakeNode(World& world, int machine)
    : FakeProcess(world, machine),
      settings_(NewSettings(world, machine)),
      workers_(world, *this),
      link_(
          settings_, LinkSettings(world, machine), *this,
          [this]() -> Agent& { return agent_; }, Now()),
      agent_(settings_, link_, workers_, *this, Now()) {
  TickAt(Now());
}

void FakeNode::ToAgent(std::function<void(Agent&, absl::Time)> event) {
  Deliver(
      [this, event = std::move(event)](absl::Time now) { event(agent_, now); });
}

void FakeNode::SendSignal(int signal) {
  world().checker.OnExcuse();
  workers_.OnSignalled();
  ToAgent([signal](Agent& agent, absl::Time now) {
    agent.OnStopSignal(signal, now);
  });
}

void FakeNode::Request(const proto::SteeringRequest& request) {
  proto::AgentMessage message;
  message.mutable_request()->set_body(request.SerializeAsString());
  ToAgent([message](Agent& agent, absl::Time) { agent.SendToMaster(message); });
}

absl::Time FakeNode::Tick(absl::Time now) {
  agent_.Tick(now);
  if (link_.next_tick() <= now) {
    link_.Tick(now);
    agent_.Tick(now);
  }
  if (link_.finished()) Kill();
  return std::min(agent_.next_tick(), link_.next_tick());
}

void FakeNode::Kill() {
  if (!alive()) return;
  FakeProcess::Kill();
  world().checker.OnNodeGone(id());
  HangUp();
  if (!exit_status_) workers_.OnAgentDied();
}

void FakeNode::PowerOff() {
  FakeProcess::PowerOff();
  world().checker.OnNodeGone(id());
  workers_.PowerOff();
}

void FakeNode::SuspendWhole(bool suspended) {
  if (suspended) SetSuspended(true);
  workers_.SetSuspended(suspended);
  if (!suspended) SetSuspended(false);
}

void FakeNode::ResetStream() {
  if (alive() && stream_ != nullptr && !hosts_its_master())
    stream_->server.Reset(*stream_);
}

void FakeNode::Later(Micros delay, std::function<void(absl::Time)> event) {
  world().schedule.After(delay,
                         [this, event = std::move(event)] { Deliver(event); });
}

void FakeNode::Resolve(const proto::Address& address) {
  resolved_ = address;
  Later(1, [this](absl::Time now) {
    link_.OnResolved(World::MachineAt(resolved_) == machine(), now);
  });
}

void FakeNode::Connect(absl::Duration timeout) {
  const bool answers = world().Answers(machine(), resolved_);
  Later(answers ? world().network.Delay() : absl::ToInt64Microseconds(timeout),
        [this, answers](absl::Time now) {
          FakeProcess* server =
              answers ? world().Listening(resolved_) : nullptr;
          world().schedule.Trace(name(), [&] {
            const char* failure = answers ? "refused" : "timed out";
            return absl::StrCat("dialled ", HostPort(resolved_), ": ",
                                server != nullptr ? "connected" : failure);
          });
          if (server == nullptr)
            return link_.OnDialFailed({.refused = answers}, now);
          Use(*server,
              {World::AddressOf(machine(), 0).host(), resolved_.host(),
               resolved_.port()},
              now);
        });
}

void FakeNode::ConnectLocally() {
  Later(1, [this](absl::Time now) { Use(*this, {}, now); });
}

void FakeNode::Use(FakeProcess& server, const Connection& connection,
                   absl::Time now) {
  HangUp();
  Stream* stream = stream_ = &server.Accept(machine());
  stream->on_message = [this, stream](auto shared) {
    Deliver([this, stream, shared = std::move(shared)](absl::Time now) {
      const proto::MasterMessage& message = *shared;
      if (stream_ != stream) return;
      master_id_ = stream->master_id;
      if (message.has_quorum()) {
        world().checker.OnNodeLearns(this, id(), Listens(kEndpointPort),
                                     message.quorum());
      }
      link_.OnMessage(message, now);
    });
  };
  stream->on_closed = [this, stream] {
    Deliver([this, stream](absl::Time now) {
      if (stream_ == stream) link_.OnClosed(now);
    });
  };
  link_.OnConnected(connection, now);
}

void FakeNode::Send(const proto::AgentMessage& message) {
  for (const auto* status : {&message.status(), &message.hello().status()}) {
    unfit_ = unfit_ || !status->unfit().empty() || status->drained();
  }
  if (stream_ != nullptr) stream_->server.SendToServer(*stream_, message);
}

void FakeNode::HangUp() {
  if (Stream* stream = std::exchange(stream_, nullptr))
    stream->server.CloseFromClient(*stream);
}

void FakeNode::CheckSecret() {
  Later(kMillisecond, [this](absl::Time) { link_.OnSecretChecked(""); });
}

void FakeNode::SendOneShot(const proto::Address& address,
                           const proto::AgentMessage& message) {
  if (message.has_rival() && World::MachineAt(address) == machine()) return;
  world().SendOnce(machine(), address, message);
}

absl::StatusOr<uint32_t> FakeNode::Listen(Port port) {
  const uint32_t number =
      port == Port::kEndpoint ? kEndpointPort : 40000 + settings_.hello.pid();
  if (world().Listening(World::AddressOf(machine(), number)) != nullptr) {
    return absl::AlreadyExistsError("");
  }
  OpenPort(number);
  return number;
}

std::optional<EndpointMark> FakeNode::LoadMark() {
  const Machine& own = world().machines[machine()];
  std::optional<EndpointMark> mark = own.mark;
  if (mark)
    mark->lease -=
        absl::Microseconds(world().schedule.now() - own.mark_saved_at);
  return mark;
}

void FakeNode::SaveMark(const std::optional<EndpointMark>& mark) {
  Machine& own = world().machines[machine()];
  own.mark = mark;
  own.mark_saved_at = world().schedule.now();
}

absl::StatusOr<StoreOffer> FakeNode::ResetStore(const proto::Prepare& prepare) {
  world().checker.Require(!workers_.any_alive(),
                          "a store was closed while workers used it");
  const bool serves = prepare.has_node_rank() && prepare.node_rank() == 0;
  empty_store_ = serves ? world().schedule.Between(1, 65535) : 0;
  return StoreOffer{.port = empty_store_, .served = serves};
}

void FakeNode::MeasureLinks(const proto::LinkTest& test) {
  proto::LinkResults results;
  results.set_key(test.key());
  absl::Duration time = absl::Milliseconds(10);
  for (const proto::LinkTest::Peer& peer : test.peers()) {
    const int other = World::MachineAt(peer.address());
    LinkFigures figures{.bytes_per_second_out = 1e9,
                        .bytes_per_second_in = 1e9};
    if (!world().Answers(machine(), peer.address()) ||
        world().bad_link ==
            std::pair<int, int>(std::minmax({machine(), other}))) {
      figures = {.problem = "no answer"};
      time = 2 * kLinkTimeLimit;
    }
    *results.add_links() = ToMessage(peer.node_rank(), figures);
  }
  world().schedule.After(absl::ToInt64Microseconds(time), [this, results] {
    ToAgent([results](Agent& agent, absl::Time) {
      agent.OnLinksMeasured(results);
    });
  });
}

bool FakeNode::TakeEmptyStore(const proto::Start& start) {
  return std::exchange(empty_store_, 0) == start.store().port() &&
         start.store().port() != 0;
}

void FakeNode::Say(const std::string& line) {
  world().schedule.Trace(name(), [&] { return "says: " + line; });
  console_.push_back({world().schedule.now(), line});
}

void FakeNode::Report(const proto::Verdict& verdict) {
  world().schedule.Trace(name(), [&] { return "reports " + TextOf(verdict); });
  verdicts_.push_back(verdict);
  console_.push_back({world().schedule.now(), verdict.detail()});
  if (verdict.final()) world().checker.OnFinalVerdict(verdict);
}

void FakeNode::Exit(int status, const std::string& reason) {
  world().schedule.Trace(
      name(), [&] { return absl::StrCat("EXITS with ", status, " ", reason); });
  world().checker.Require(!workers_.any_alive(),
                          "guarantee 6: a worker outlives its node");
  exit_status_ = status;
  link_.Finish(Now());
}

}  // namespace muster::simulator
