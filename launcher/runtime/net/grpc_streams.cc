#include <grpcpp/create_channel_posix.h>
#include <grpcpp/grpcpp.h>

#include <climits>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/synchronization/mutex.h"
#include "launcher/runtime/net/grpc_queue.h"
#include "launcher/runtime/net/health_service.h"
#include "launcher/runtime/net/message_batcher.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/runtime/net/streams.h"
#include "proto/master_service.grpc.pb.h"

#if GOOGLE_PROTOBUF_VERSION >= 4022000
#include "absl/log/globals.h"
#endif

namespace muster {
namespace {

using proto::AgentMessage;
using proto::MasterMessage;

constexpr char kPasswordHeader[] = "muster-password";
constexpr int kMaxMessageBytes = 32 << 20;
// A peer that lets this many messages pile up is not reading.
constexpr size_t kMaxUnsent = 100'000;
// A connection without a call only holds a descriptor.
constexpr int kIdleMs = 5000;
constexpr int kMaxHealthRequestBytes = 4096;
// How many new calls one turn of a busy loop can take.
constexpr int kCallsPerTurn = 64;
constexpr absl::Duration kTimeToFlush = absl::Seconds(5);

// gRPC features that are turned off, since each has a cost for every connection
// or message.
constexpr std::pair<const char*, int> kWithoutExtras[] = {
    {GRPC_ARG_HTTP2_BDP_PROBE, 0},
    {GRPC_ARG_ENABLE_CHANNELZ, 0},
#ifdef GRPC_ARG_ENABLE_DEADLINE_CHECKS
    {GRPC_ARG_ENABLE_DEADLINE_CHECKS, 0},
#endif
    {GRPC_ARG_ENABLE_PER_MESSAGE_COMPRESSION, 0},
    {GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX},
};

struct ClientSide {
  using Incoming = MasterMessage;
  using Outgoing = AgentMessage;

  // The master ends the call when it has read everything.
  void End(void* tag) const { stream->WritesDone(tag); }

  std::shared_ptr<grpc::Channel> channel;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<Outgoing, Incoming>> stream;
};

struct ServerSide {
  using Incoming = AgentMessage;
  using Outgoing = MasterMessage;
  using ReaderWriter = grpc::ServerAsyncReaderWriter<Outgoing, Incoming>;

  void End(void* tag) const { stream->Finish(grpc::Status::OK, tag); }

  grpc::ServerContext context;
  std::unique_ptr<ReaderWriter> stream =
      std::make_unique<ReaderWriter>(&context);
};

// One call. It lives until its last operation has completed.
template <typename Side>
class Call : public std::enable_shared_from_this<Call<Side>> {
 public:
  using Outgoing = typename Side::Outgoing;
  using Handlers = typename Stream<typename Side::Incoming, Outgoing>::Handlers;

  explicit Call(Loop& loop)
      : loop_(loop), give_up_(loop, [this] { side_.context.TryCancel(); }) {}

  Side& side() { return side_; }

  // The tag for the operation that opens the call.
  void* Opening() {
    return Tag([self = this->shared_from_this()](bool) { self->Open(); });
  }

  void Open() {
    writing_ = false;
    Read();
    WriteNext();
  }

  void SetHandlers(Handlers handlers) {
    handlers_ = std::make_shared<Handlers>(std::move(handlers));
  }

  void Send(const Outgoing& message) {
    if (unsent_.waiting() == kMaxUnsent) return side_.context.TryCancel();
    const bool is_first = !writing_ && unsent_.waiting() == 0;
    if (is_first && MessageBatcher<Outgoing>::IsLarge(message))
      return Write(message);
    unsent_.Add(message);
    // Deferred, so that all messages from the current event go in one batch.
    if (is_first) {
      loop_.Defer([self = this->shared_from_this()] { self->WriteNext(); });
    }
  }

  void Close() {
    handlers_.reset();
    closing_ = true;
    give_up_.Start(kTimeToFlush);
    WriteNext();
  }

 private:
  void Read() {
    side_.stream->Read(&incoming_,
                       Tag([self = this->shared_from_this()](bool ok) {
                         ok ? self->OnRead() : self->OnEnd();
                       }));
  }

  // A handler may close the call, so each is held while it runs.
  void OnRead() {
    Unbatch(incoming_, [this](const typename Side::Incoming& message) {
      if (const auto handlers = handlers_) handlers->on_message(message);
    });
    // Free the message now, rather than when the next one arrives.
    incoming_.Clear();
    Read();
  }

  void OnEnd() {
    if (const auto handlers = handlers_) handlers->on_closed();
  }

  void WriteNext() {
    if (writing_) return;
    if (unsent_.waiting() > 0) {
      Write(unsent_.TakeBatch());
    } else if (closing_) {
      writing_ = true;
      side_.End(Tag([self = this->shared_from_this()](bool) {}));
    }
  }

  // gRPC makes its own copy at once.
  void Write(const Outgoing& message) {
    writing_ = true;
    side_.stream->Write(message,
                        Tag([self = this->shared_from_this()](bool ok) {
                          // After a failure the next read reports the end.
                          self->writing_ = !ok;
                          self->WriteNext();
                        }));
  }

  Loop& loop_;
  Side side_;
  Timer give_up_;
  std::shared_ptr<Handlers> handlers_;
  typename Side::Incoming incoming_;
  MessageBatcher<Outgoing> unsent_;
  bool writing_ = true;  // until the call is open
  bool closing_ = false;
};

template <typename Side>
class GrpcStream
    : public Stream<typename Side::Incoming, typename Side::Outgoing> {
 public:
  explicit GrpcStream(std::shared_ptr<Call<Side>> call)
      : call_(std::move(call)) {}
  ~GrpcStream() override { call_->Close(); }

  void Start(typename Call<Side>::Handlers handlers) override {
    call_->SetHandlers(std::move(handlers));
  }
  void Send(const typename Side::Outgoing& message) override {
    call_->Send(message);
  }
  // From "ipv4:10.0.0.1:80" or "ipv6:%5Bfd00::1%5D:80".
  proto::Address Peer() const override {
    const std::string uri = call_->side().context.peer();
    const size_t begin = uri.find(':') + 1;
    const size_t end = uri.rfind(':');
    proto::Address peer;
    peer.set_host(absl::StrReplaceAll(
        uri.substr(begin, end - begin),
        {{"%5B", ""}, {"%5D", ""}, {"%25", "%"}, {"[", ""}, {"]", ""}}));
    if (uint32_t port = 0; absl::SimpleAtoi(uri.substr(end + 1), &port)) {
      peer.set_port(port);
    }
    return peer;
  }

 private:
  std::shared_ptr<Call<Side>> call_;
};

void SetUpGrpc() {
  // Only once, since from then on gRPC's threads read what this sets.
  static bool is_set_up = false;
  if (std::exchange(is_set_up, true)) return;
  // Debian's Abseil would keep a graph of all locks, to look for deadlocks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // gRPC would log every stray connection. GRPC_VERBOSITY turns its log back
  // on.
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets variables.
  if (std::getenv("GRPC_VERBOSITY") == nullptr) {
    // Newer releases of both log through Abseil.
#if !defined(GRPC_CPP_VERSION_MINOR) || GRPC_CPP_VERSION_MINOR < 65
    gpr_set_log_function([](gpr_log_func_args*) {});
#endif
#if GOOGLE_PROTOBUF_VERSION < 4022000
    google::protobuf::SetLogHandler(nullptr);
#else
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
#endif
  }
}

// gRPC 1.51 does no TLS on a socket that it is given, so it dials once more:
// the same numeric address, directly, and without an earlier channel's
// back-off.
std::shared_ptr<grpc::Channel> DialWithTls(const SocketAddress& address,
                                           const Identity& identity,
                                           grpc::ChannelArguments arguments) {
  arguments.SetSslTargetNameOverride(Identity::kName);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  const std::string host = address.Host();
  const std::string target =
      host.find(':') == std::string::npos
          ? absl::StrCat("ipv4:", host, ":", address.Port())
          : absl::StrCat("ipv6:[", absl::StrReplaceAll(host, {{"%", "%25"}}),
                         "]:", address.Port());
  return grpc::CreateCustomChannel(
      target, grpc::SslCredentials({.pem_root_certs = identity.certificate}),
      arguments);
}

std::shared_ptr<grpc::ServerCredentials> ServerCredentials(
    const std::optional<Identity>& identity) {
  if (!identity) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls;
  tls.pem_key_cert_pairs.push_back({identity->key, identity->certificate});
  return grpc::SslServerCredentials(tls);
}

}  // namespace

std::unique_ptr<StreamToMaster> OpenGrpcStream(
    Loop& loop, UniqueFd connection, const std::optional<Identity>& identity) {
  static grpc::CompletionQueue& queue = *[&loop] {
    SetUpGrpc();
    // An unused channel that is never destroyed. When the last channel goes,
    // gRPC joins its threads, and would wait for ever for one that it had
    // failed to start.
    [[maybe_unused]] static const auto* const keeps_threads =
        new auto(grpc::CreateChannel("unix:/dev/null",
                                     grpc::InsecureChannelCredentials()));
    auto* created = new grpc::CompletionQueue;
    PostCompletions(*created, loop);
    return created;
  }();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  for (const auto& [name, value] : kWithoutExtras)
    arguments.SetInt(name, value);

  const auto call = std::make_shared<Call<ClientSide>>(loop);
  ClientSide& side = call->side();
  // On our own connection, gRPC's proxies, resolver and back-off play no part.
  side.channel =
      identity ? DialWithTls(OtherEnd(connection.get()), *identity, arguments)
               : grpc::CreateCustomInsecureChannelFromFd(
                     "muster", connection.Release(), arguments);
  if (identity) side.context.AddMetadata(kPasswordHeader, identity->password);
  side.stream = proto::MasterService::NewStub(side.channel)
                    ->AsyncJoin(&side.context, &queue, call->Opening());
  return std::make_unique<GrpcStream<ClientSide>>(call);
}

class GrpcServer::Impl {
 public:
  Impl(Loop& loop, const std::optional<Identity>& identity,
       std::function<void(std::unique_ptr<StreamToAgent>)> on_stream)
      : loop_(loop), identity_(identity), on_stream_(std::move(on_stream)) {
    grpc::ServerBuilder builder;
    builder.RegisterService(health_.service());
    if (on_stream_) {
      builder.RegisterService(&service_);
      builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    } else {
      // These peers have shown no secret, so their connections are short-lived.
      builder.SetMaxReceiveMessageSize(kMaxHealthRequestBytes);
      builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS, kIdleMs);
      builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_GRACE_MS, 1000);
    }
    for (const auto& [name, value] : kWithoutExtras) {
      builder.AddChannelArgument(name, value);
    }
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 4);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kIdleMs);
    // The idle timeout wakes gRPC for every connection, idle or not. With a
    // secret it is not needed: MasterPort closes connections that open no
    // stream.
    if (!identity) {
      builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kIdleMs);
    }
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        ServerCredentials(identity));
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    PostCompletions(*queue_, loop);
    health_.Begin(queue_.get());
    for (int i = 0; on_stream_ && i < kCallsPerTurn; ++i) AwaitCall();
  }

  void Serve(UniqueFd connection) {
    // TCP keep-alive, for peers that send no heartbeats and may vanish.
    const int on = 1;
    setsockopt(connection.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters
        parameters;
    parameters.fd = connection.Release();
    // Newer releases insist on some descriptor here, and only pass it along.
    parameters.listener_fd = parameters.fd;
    acceptor_->HandleNewConnection(&parameters);
  }

 private:
  void AwaitCall() {
    const auto call = std::make_shared<Call<ServerSide>>(loop_);
    service_.RequestJoin(
        &call->side().context, call->side().stream.get(), queue_.get(),
        queue_.get(), Tag([this, call](bool ok) {
          if (!ok) return;
          AwaitCall();
          if (!MayJoin(call->side().context)) {
            return call->side().stream->Finish(
                {grpc::StatusCode::UNAUTHENTICATED, ""}, Tag([call](bool) {}));
          }
          call->Open();
          on_stream_(std::make_unique<GrpcStream<ServerSide>>(call));
        }));
  }

  bool MayJoin(const grpc::ServerContext& context) const {
    if (!identity_) return true;
    const auto& headers = context.client_metadata();
    const auto shown = headers.find(kPasswordHeader);
    return shown != headers.end() &&
           identity_->IsPassword({shown->second.data(), shown->second.size()});
  }

  Loop& loop_;
  const std::optional<Identity> identity_;
  std::function<void(std::unique_ptr<StreamToAgent>)> on_stream_;
  proto::MasterService::AsyncService service_;
  HealthService health_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
};

GrpcServer::GrpcServer(
    Loop& loop, const std::optional<Identity>& identity,
    std::function<void(std::unique_ptr<StreamToAgent>)> on_stream) {
  SetUpGrpc();
  impl_ = std::make_unique<Impl>(loop, identity, std::move(on_stream));
}

GrpcServer::~GrpcServer() = default;

void GrpcServer::Serve(UniqueFd connection) {
  impl_->Serve(std::move(connection));
}

}  // namespace muster
