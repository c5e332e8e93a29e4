#ifndef LAUNCHER_RUNTIME_SNAPSHOTS_PEER_STREAM_H_
#define LAUNCHER_RUNTIME_SNAPSHOTS_PEER_STREAM_H_

#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/unique_fd.h"
#include "launcher/runtime/security/identity.h"

struct ssl_ctx_st;
struct ssl_st;

namespace muster {

// What both ends of a PeerStream need of the job's secret. It takes longer to
// make than many connections do. Thread-safe.
struct PeerCredentials {
  // Null without an identity.
  static std::shared_ptr<const PeerCredentials> From(
      const std::optional<Identity>& identity);

  Identity identity;
  std::shared_ptr<ssl_ctx_st> client;
  std::shared_ptr<ssl_ctx_st> server;
};

// A blocking connection between two agents. With credentials it is TLS, and
// each end has proved that it holds the secret, as between node and master.
class PeerStream {
 public:
  // Any call fails after this long without progress.
  static constexpr absl::Duration kTimeout = absl::Seconds(10);

  enum class Side { kClient, kServer };
  static absl::StatusOr<PeerStream> Open(UniqueFd socket, Side side,
                                         const PeerCredentials* credentials);

  absl::Status Write(std::string_view bytes);
  absl::Status Read(std::span<char> bytes);

 private:
  struct FreeTls {
    void operator()(ssl_st* tls) const;
  };

  explicit PeerStream(UniqueFd socket) : socket_(std::move(socket)) {}
  absl::Status Secure(Side side, const PeerCredentials& credentials);

  UniqueFd socket_;
  std::unique_ptr<ssl_st, FreeTls> tls_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_SNAPSHOTS_PEER_STREAM_H_
