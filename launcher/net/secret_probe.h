// Explains a connection that a master closed without a word. A failed TLS
// handshake says too little, so the node asks which certificate the master has.
// That is public, and the answer is never grounds for trust.
#ifndef LAUNCHER_NET_SECRET_PROBE_H_
#define LAUNCHER_NET_SECRET_PROBE_H_

#include <optional>
#include <string>

#include "common/unique_fd.h"
#include "launcher/net/sockets.h"
#include "launcher/security/identity.h"

namespace muster {

inline constexpr char kProbeByte = '?';

// For a connection whose first byte is kProbeByte. Does not block.
void AnswerProbe(UniqueFd connection, const std::optional<Identity>& identity);

// Completes "the master at ADDRESS ...", if its secret is not ours. Blocks.
std::optional<std::string> SecretMismatch(const SocketAddress& master,
                                          const std::optional<Identity>& ours);

}  // namespace muster

#endif  // LAUNCHER_NET_SECRET_PROBE_H_
