#include "launcher/runtime/node/master_link.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/base/event/background.h"
#include "launcher/base/event/logging.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/net/port_holder.h"
#include "launcher/runtime/net/secret_check.h"
#include "launcher/runtime/security/token.h"

namespace muster {
namespace {

// A master answers sooner than this, and then /proc need not be searched.
constexpr absl::Duration kFirstHolderCheck = absl::Milliseconds(200);
constexpr absl::Duration kLastHolderCheck = absl::Seconds(3);

constexpr absl::Duration kRivalInterval = absl::Milliseconds(250);

// The address on which a job of one node listens.
std::string PrivateAddress(const proto::Address& endpoint) {
  const absl::StatusOr<std::string> local = LocalAddressOf(endpoint.host());
  // An address that is not ours may be translated to any that is.
  return absl::IsNotFound(local.status()) ? "" : local.value_or("127.0.0.1");
}

// Only the kind, by its field number in control.proto: the content may be an
// NCCL id, which is a secret.
template <typename Message>
void Trace(const char* direction, const Message& message) {
  VLOG(1) << direction << ": message " << message.kind_case() << ", "
          << message.ByteSizeLong() << " bytes";
}

}  // namespace

MasterLink::MasterLink(Loop& loop, const NodeOptions& options,
                       AgentDriver& agent, Hooks hooks)
    : loop_(loop),
      options_(options),
      agent_(agent),
      hooks_(std::move(hooks)),
      may_host_(options.hosting != Hosting::kNever),
      holder_timer_(loop, [this] { CheckPortHolder(); }),
      rival_timer_(loop, [this] { LookForRival(); }) {}

void MasterLink::Dial(const proto::Address& address, absl::Duration timeout) {
  const bool is_endpoint =
      HostPort(address) == HostPort(options_.agent.endpoint);
  if (is_endpoint && host_ && host_->place() == MasterHost::Place::kEndpoint) {
    return ConnectLocally();
  }
  if (is_endpoint && address.port() == 0) return Host(UniqueFd());
  if (is_endpoint && may_host_) {
    const bool ours = options_.hosting == Hosting::kAlone ||
                      options_.hosting == Hosting::kAlways ||
                      address.host() == options_.self().host();
    if (ours && TryToHost()) return;
  }
  // Names are resolved on every try: in Kubernetes they appear late, and move.
  InBackground(
      loop_, [address] { return Resolve(address.host(), address.port()); },
      [this, is_endpoint, timeout](const auto& addresses) {
        addresses.ok() ? OnResolved(*addresses, is_endpoint, timeout)
                       : Fail(addresses.status());
      });
}

void MasterLink::OnResolved(const std::vector<SocketAddress>& addresses,
                            bool is_endpoint, absl::Duration timeout) {
  if (is_endpoint && may_host_ && std::ranges::any_of(addresses, IsLocal) &&
      TryToHost()) {
    return;
  }
  InBackground(
      loop_, [addresses, timeout] { return Connect(addresses, timeout); },
      [this](absl::StatusOr<UniqueFd>& socket) {
        socket.ok() ? OnConnected(*std::move(socket)) : Fail(socket.status());
      });
}

std::string MasterLink::ListenAddress() const {
  if (options_.bind_address) return *options_.bind_address;
  const proto::Address& endpoint = options_.agent.endpoint;
  const bool is_private =
      options_.hosting == Hosting::kAlone ||
      (options_.rules().max_nodes() == 1 && IsLoopbackName(endpoint.host()));
  return is_private ? PrivateAddress(endpoint) : "";
}

bool MasterLink::TryToHost() {
  if (host_) return false;
  const uint32_t port = options_.agent.endpoint.port();
  absl::StatusOr<UniqueFd> listener = Listen(ListenAddress(), port);
  if (listener.ok()) {
    Host(*std::move(listener));
    return true;
  }
  if (!absl::IsAlreadyExists(listener.status())) {
    loop_.Post([this, status = listener.status()] {
      hooks_.on_fatal(absl::StrCat(status.message(), ". Choose another port."));
    });
    return true;
  }
  port_is_taken_ = true;
  if (options_.hosting == Hosting::kAlone) {
    holder_checks_ = 1;
    loop_.Post([this] { CheckPortHolder(); });
    return true;
  }
  // It may be the master of this very job, on the same machine.
  if (!holder_timer_.active()) holder_timer_.Start(kFirstHolderCheck);
  return false;
}

void MasterLink::Host(UniqueFd listener) {
  holder_timer_.Cancel();
  host_.emplace(loop_, options_, agent_, MasterHost::Place::kEndpoint,
                std::move(listener), hooks_.on_store_connection,
                hooks_.observer);
  ConnectLocally();
  if (options_.hosting == Hosting::kAlways && options_.rules().static_ranks()) {
    rival_timer_.Start(kRivalInterval);
  }
}

// Node rank 0 hosts whatever the endpoint is, since an address that is not its
// own may still lead to it. If it leads elsewhere, two nodes have rank 0.
void MasterLink::LookForRival() {
  if (!may_host_) return;
  InBackground(
      loop_,
      [endpoint = options_.agent.endpoint]() -> absl::StatusOr<UniqueFd> {
        ASSIGN_OR_RETURN(const auto addresses,
                         Resolve(endpoint.host(), endpoint.port()));
        if (std::ranges::any_of(addresses, IsLocal))
          return absl::CancelledError();
        return Connect(addresses, kRivalInterval * 4);
      },
      [this](absl::StatusOr<UniqueFd>& socket) {
        if (absl::IsCancelled(socket.status())) return;
        rival_timer_.Start(kRivalInterval * (socket.ok() ? 20 : 1));
        if (!socket.ok()) return;
        rival_stream_ =
            OpenGrpcStream(loop_, *std::move(socket), options_.identity);
        rival_stream_->Start({.on_message =
                                  [this](const proto::MasterMessage& message) {
                                    if (may_host_ && message.has_dismiss())
                                      hooks_.on_fatal(
                                          message.dismiss().reason());
                                  },
                              .on_closed = [] {}});
        proto::AgentMessage message;
        *message.mutable_rival() = options_.self();
        rival_stream_->Send(message);
      });
}

void MasterLink::CheckPortHolder() {
  const uint32_t port = options_.agent.endpoint.port();
  const std::optional<PortHolder> holder = FindPortHolder(port);
  if (holder && holder->is_muster && options_.hosting != Hosting::kAlone)
    return;
  if (!holder && holder_checks_++ == 0) {
    return holder_timer_.Start(kLastHolderCheck);
  }
  if (StandAlone()) return;
  hooks_.on_fatal(absl::StrFormat(
      "port %d on %s is held by %s, and this job needs it. Stop that program, "
      "or choose another port with %s.",
      port, options_.self().host(),
      holder ? holder->description : "another program",
      options_.rules().static_ranks() ? "--master-port" : "--rdzv-endpoint"));
}

bool MasterLink::StandAlone() {
  if (!options_.may_stand_alone || !port_is_taken_ || host_) return false;
  stream_.reset();
  Host(UniqueFd());
  return true;
}

void MasterLink::ConnectLocally() {
  loop_.Post([this] {
    if (host_) Use(host_->ConnectLocally(), {.standby_port = host_->port()});
  });
}

void MasterLink::OnConnected(UniqueFd socket) {
  if (StandsAlone()) return;
  if (options_.rules().failover() && !host_) {
    absl::StatusOr<UniqueFd> listener =
        Listen(options_.bind_address.value_or(""), 0);
    if (!listener.ok()) return Fail(listener.status());
    host_.emplace(
        loop_, options_, agent_, MasterHost::Place::kStandby,
        *std::move(listener), [](UniqueFd) {}, hooks_.observer);
  }
  const Connection connection{.own_address = OwnEnd(socket.get()).Host(),
                              .dialed_address = OtherEnd(socket.get()).Host(),
                              .standby_port = host_ ? host_->port() : 0};
  LOG(INFO) << "connected to " << connection.dialed_address << " from "
            << connection.own_address;
  last_dialled_ = OtherEnd(socket.get());
  Use(OpenGrpcStream(loop_, std::move(socket), options_.identity), connection);
}

void MasterLink::Use(std::unique_ptr<StreamToMaster> stream,
                     const Connection& connection) {
  if (finished_) return;
  stream_ = std::move(stream);
  stream_->Start({.on_message =
                      [this](const proto::MasterMessage& message) {
                        Trace("from the master", message);
                        holder_timer_.Cancel();
                        ever_heard_ = true;
                        if (message.welcome().standing()) ForgoHosting();
                        if (message.dismiss().exit_status() == kExitUsage &&
                            StandAlone())
                          return;
                        hooks_.on_message(message);
                        agent_->OnMessage(message, MonotonicNow());
                      },
                  .on_closed = [this] { OnClosed(); }});
  agent_->OnConnected(connection, MonotonicNow());
}

void MasterLink::OnClosed() {
  agent_->OnClosed(MonotonicNow());
  if (ever_heard_ || !last_dialled_ || std::exchange(probing_, true)) return;
  InBackground(
      loop_,
      [master = *last_dialled_, ours = options_.identity] {
        return SecretMismatch(master, ours);
      },
      [this](const std::optional<Mismatch>& mismatch) {
        probing_ = false;
        if (!mismatch || ever_heard_ || StandAlone() || StandsAlone()) return;
        hooks_.on_fatal(absl::StrCat(
            "the master at ", HostPort(options_.agent.endpoint), " ",
            Describe(*mismatch, "this node"),
            ". If that is another job, choose another port.",
            *mismatch == Mismatch::kDifferent
                ? " Nodes that share no home have different ones by default."
                : "",
            kSecretRemedies));
      });
}

void MasterLink::Fail(const absl::Status& status) {
  if (StandsAlone()) return;
  VLOG(1) << "cannot reach the master: " << status.message();
  agent_->OnDialFailed({.reason = std::string(status.message()),
                        .refused = absl::IsNotFound(status)},
                       MonotonicNow());
}

void MasterLink::Send(const proto::AgentMessage& message) {
  Trace("to the master", message);
  if (stream_) stream_->Send(message);
}

void MasterLink::HangUp() { stream_.reset(); }

void MasterLink::Follow(const std::optional<Leader>& leader) {
  if (host_) host_->OnLeader(leader);
}

void MasterLink::Finish(std::function<void()> done) {
  finished_ = true;
  may_host_ = false;
  holder_timer_.Cancel();
  HangUp();
  host_ ? host_->Finish(std::move(done)) : done();
}

}  // namespace muster
