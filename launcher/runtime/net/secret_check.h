// Finds out why a master closed a connection without a message. A failed TLS
// handshake says too little, so the node asks which certificate the master has.
// That is public, and the answer is never grounds for trust.
#ifndef LAUNCHER_RUNTIME_NET_SECRET_CHECK_H_
#define LAUNCHER_RUNTIME_NET_SECRET_CHECK_H_

#include <optional>
#include <string>

#include "common/unique_fd.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/runtime/security/identity.h"

namespace muster {

inline constexpr char kSecretQueryByte = '?';

// For a connection whose first byte is kSecretQueryByte. Does not block.
void AnswerSecretQuery(UniqueFd connection,
                       const std::optional<Identity>& identity);

enum class Mismatch { kMasterHasNone, kWeHaveNone, kDifferent };

// Empty if the master's secret is ours, or if it does not say. Blocks.
std::optional<Mismatch> SecretMismatch(const SocketAddress& master,
                                       const std::optional<Identity>& ours);

// Completes "the master at ADDRESS ...". `we` is as in "this node".
std::string Describe(Mismatch mismatch, const std::string& we);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NET_SECRET_CHECK_H_
