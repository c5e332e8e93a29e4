#include "launcher/runtime/node/node_network.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "launcher/base/event/background.h"
#include "launcher/base/event/logging.h"
#include "launcher/base/random_id.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/net/port_holder.h"
#include "launcher/runtime/net/secret_check.h"
#include "launcher/runtime/security/token.h"

namespace muster {
namespace {

constexpr absl::Duration kOneShotTimeout = absl::Seconds(2);

// Only the kind, by its field number in control.proto: the content may be an
// NCCL id, which is a secret.
template <typename Message>
void Trace(const char* direction, const Message& message) {
  VLOG(1) << direction << ": message " << message.kind_case() << ", "
          << message.ByteSizeLong() << " bytes";
}

std::string SecretRemedy(Mismatch mismatch, const NodeOptions& options) {
  // That flag outranks the variables of the usual remedies.
  if (options.secret_is_from_file) {
    return " This node's secret is from --token-file. Give the master and all "
           "nodes copies of one file.";
  }
  return absl::StrCat(
      mismatch == Mismatch::kDifferent
          ? " Nodes that share no home have different ones by default."
          : "",
      kSecretRemedies);
}

std::string Explain(Mismatch mismatch, const NodeOptions& options) {
  return absl::StrCat("the master at ", HostPort(options.agent.endpoint), " ",
                      Describe(mismatch, "this node"),
                      ". If that is another job, choose another port.",
                      SecretRemedy(mismatch, options));
}

}  // namespace

NodeNetwork::NodeNetwork(Loop& loop, const NodeOptions& options,
                         AgentDriver& agent, Hooks hooks)
    : loop_(loop),
      options_(options),
      hooks_(std::move(hooks)),
      link_(
          options.agent,
          {.hosting = options.hosting,
           .may_stand_alone = options.may_stand_alone,
           .identity = {.master_id = RandomId(),
                        .has_secret = options.identity.has_value(),
                        .observer = hooks_.observer,
                        .origin_us = absl::ToUnixMicros(absl::Now())}},
          *this, [&agent]() -> Agent& { return *agent; }, MonotonicNow()),
      ticker_(loop, [this](absl::Time now) { return Tick(now); }),
      accepted_(loop, UniqueFd(), options.identity,
                {.on_message =
                     [this](LinkId link, const proto::AgentMessage& message) {
                       link_.OnAccepted(link, message, MonotonicNow());
                       AfterEvent();
                     },
                 .on_closed =
                     [this](LinkId link) {
                       link_.OnAcceptedClosed(link, MonotonicNow());
                       AfterEvent();
                     },
                 .on_other_protocol = hooks_.on_store_connection}),
      mark_(loop, options, [this](const std::string& warning) {
        // Without --failover, the old job ends with its leases anyway.
        if (options_.rules().failover()) hooks_.say(warning);
      }) {
  agent.AfterEachTick([this] { AfterEvent(); });
}

void NodeNetwork::Finish(std::function<void()> done) {
  on_finished_ = std::move(done);
  link_.Finish(MonotonicNow());
  AfterEvent();
}

absl::Time NodeNetwork::Tick(absl::Time now) {
  link_.Tick(now);
  if (link_.master_has_closed()) accepted_.StopAnsweringSecretQueries();
  if (link_.finished() && on_finished_)
    mark_.Flush(std::exchange(on_finished_, nullptr));
  return link_.next_tick();
}

void NodeNetwork::AfterEvent() { ticker_.At(link_.next_tick()); }

template <typename Work, typename Done>
void NodeNetwork::Dial(Work work, Done done) {
  InBackground(
      loop_, std::move(work), [this, dial = ++dials_, done](auto& result) {
        if (dial != dials_) return;
        if (result.ok()) {
          done(*std::move(result));
        } else {
          VLOG(1) << "cannot reach the master: " << result.status().message();
          link_.OnDialFailed({.reason = std::string(result.status().message()),
                              .refused = absl::IsNotFound(result.status())},
                             MonotonicNow());
        }
        AfterEvent();
      });
}

void NodeNetwork::Resolve(const proto::Address& address) {
  Dial([address] { return muster::Resolve(address.host(), address.port()); },
       [this](std::vector<SocketAddress> addresses) {
         resolved_ = std::move(addresses);
         link_.OnResolved(std::ranges::any_of(resolved_, IsLocal),
                          MonotonicNow());
       });
}

void NodeNetwork::Connect(absl::Duration timeout) {
  Dial([addresses = resolved_,
        timeout] { return muster::Connect(addresses, timeout); },
       [this](UniqueFd socket) {
         last_dialled_ = OtherEnd(socket.get());
         const Connection connection{.own_address = OwnEnd(socket.get()).Host(),
                                     .dialed_address = last_dialled_.Host(),
                                     .dialed_port = last_dialled_.Port()};
         LOG(INFO) << "connected to " << connection.dialed_address << " from "
                   << connection.own_address;
         Use(OpenGrpcStream(loop_, std::move(socket), options_.identity),
             connection);
       });
}

void NodeNetwork::ConnectLocally() {
  ++dials_;
  loop_.Post([this] {
    LocalStreams streams = OpenLocalStreams(loop_);
    accepted_.Adopt(std::move(streams.to_agent));
    Use(std::move(streams.to_master), {});
  });
}

void NodeNetwork::Use(std::unique_ptr<StreamToMaster> stream,
                      const Connection& connection) {
  stream_ = std::move(stream);
  stream_->Start({.on_message =
                      [this](const proto::MasterMessage& message) {
                        Trace("from the master", message);
                        hooks_.on_message(message);
                        link_.OnMessage(message, MonotonicNow());
                      },
                  .on_closed = [this] { link_.OnClosed(MonotonicNow()); }});
  link_.OnConnected(connection, MonotonicNow());
}

void NodeNetwork::Send(const proto::AgentMessage& message) {
  Trace("to the master", message);
  if (stream_) stream_->Send(message);
}

void NodeNetwork::CheckSecret() {
  InBackground(
      loop_,
      [master = last_dialled_, ours = options_.identity] {
        return SecretMismatch(master, ours);
      },
      [this](const std::optional<Mismatch>& mismatch) {
        link_.OnSecretChecked(mismatch ? Explain(*mismatch, options_) : "");
        AfterEvent();
      });
}

void NodeNetwork::SendOneShot(const proto::Address& address,
                              const proto::AgentMessage& message) {
  const std::string name = HostPort(address);
  if (!one_shots_.try_emplace(name).second) return;
  InBackground(
      loop_,
      [address, is_rival = message.has_rival()]() -> absl::StatusOr<UniqueFd> {
        ASSIGN_OR_RETURN(const auto addresses,
                         muster::Resolve(address.host(), address.port()));
        if (is_rival && std::ranges::any_of(addresses, IsLocal)) {
          return absl::CancelledError();
        }
        return muster::Connect(addresses, kOneShotTimeout);
      },
      [this, name, message](absl::StatusOr<UniqueFd>& socket) {
        // An address of this machine stays so, and is not looked up again.
        if (absl::IsCancelled(socket.status())) return;
        if (!socket.ok()) return static_cast<void>(one_shots_.erase(name));
        auto stream =
            OpenGrpcStream(loop_, *std::move(socket), options_.identity);
        stream->Send(message);
        if (!message.has_rival())
          return static_cast<void>(one_shots_.erase(name));
        stream->Start(
            {.on_message =
                 [this](const proto::MasterMessage& answer) {
                   if (!answer.has_dismiss()) return;
                   link_.OnOneShotRefused(answer.dismiss().reason());
                   AfterEvent();
                 },
             .on_closed = [this,
                           name] { one_shots_.erase(std::string(name)); }});
        one_shots_[name] = std::move(stream);
      });
}

std::string NodeNetwork::ListenAddress() const {
  if (options_.bind_address) return *options_.bind_address;
  const std::string& host = options_.agent.endpoint.host();
  if (options_.hosting != Hosting::kAlone &&
      !(options_.rules().max_nodes() == 1 && IsLoopbackName(host))) {
    return "";
  }
  // A job of one node listens only where its own workers will look. An address
  // that is not ours may be translated to any that is.
  const absl::StatusOr<std::string> local = LocalAddressOf(host);
  if (!absl::IsNotFound(local.status())) return local.value_or("127.0.0.1");
  hooks_.say(absl::StrFormat(
      "warning: %s is not this machine, but the job has one node, and so runs "
      "here alone. To join a job there, give --nnodes and --node-rank.",
      host));
  return "";
}

absl::StatusOr<uint32_t> NodeNetwork::Listen(Port port) {
  const bool is_endpoint = port == Port::kEndpoint;
  const std::string address =
      is_endpoint ? ListenAddress() : options_.bind_address.value_or("");
  ASSIGN_OR_RETURN(
      UniqueFd listener,
      muster::Listen(address,
                     is_endpoint ? options_.agent.endpoint.port() : 0));
  const uint32_t number = OwnEnd(listener.get()).Port();
  LOG(INFO) << "master listens on port " << number;
  accepted_.Listen(std::move(listener));
  // A script may dial localhost, whatever MASTER_ADDR is.
  if (!options_.bind_address && !address.empty() && address != "127.0.0.1" &&
      options_.agent.endpoint.port() != 0) {
    if (auto loopback = muster::Listen("127.0.0.1", number); loopback.ok())
      accepted_.Listen(*std::move(loopback));
  }
  return number;
}

std::optional<NetworkActions::PortHolder> NodeNetwork::FindPortHolder() {
  return muster::FindPortHolder(options_.agent.endpoint.port());
}

}  // namespace muster
