#include "launcher/runtime/node/death_notice.h"

#include <utility>

#include "launcher/runtime/net/sockets.h"
#include "launcher/runtime/net/streams.h"

namespace muster {
namespace {

constexpr absl::Duration kTimeout = absl::Seconds(2);

}  // namespace

proto::KeeperRequest::DeathNotice PackDeathNotice(
    const proto::Address& master, const proto::AgentMessage& message,
    const std::optional<Identity>& identity) {
  proto::KeeperRequest::DeathNotice notice;
  notice.set_host(master.host());
  notice.set_port(master.port());
  notice.set_message(message.SerializeAsString());
  if (identity) {
    notice.set_key(identity->key);
    notice.set_certificate(identity->certificate);
    notice.set_password(identity->password);
  }
  return notice;
}

void SendDeathNotice(Loop& loop,
                     const proto::KeeperRequest::DeathNotice& notice,
                     const std::function<void()>& done) {
  proto::AgentMessage message;
  const auto addresses = Resolve(notice.host(), notice.port());
  if (!addresses.ok() || !message.ParseFromString(notice.message()))
    return done();
  absl::StatusOr<UniqueFd> socket = Connect(*addresses, kTimeout);
  if (!socket.ok()) return done();
  std::optional<Identity> identity;
  if (!notice.password().empty()) {
    identity = {notice.key(), notice.certificate(), notice.password()};
  }
  // Both last until the process ends. The master hangs up once it has the
  // notice.
  static StreamToMaster& stream =
      *OpenGrpcStream(loop, *std::move(socket), identity).release();
  static Timer& timer = *new Timer(loop, done);
  timer.Start(kTimeout);
  stream.Start(
      {.on_message = [](const proto::MasterMessage&) {}, .on_closed = done});
  stream.Send(message);
}

}  // namespace muster
