#include "launcher/runtime/node/store_check.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/time.h>

#include <cstdint>
#include <string_view>

#include "launcher/runtime/net/sockets.h"

namespace muster {
namespace {

constexpr absl::Duration kTimeout = absl::Seconds(2);
// VALIDATE with its magic number, and GETNUMKEYS.
constexpr std::string_view kCountKeys("\x00\xce\xf7\x85\x3c\x07", 6);

}  // namespace

bool StoreIsInUse(const proto::Start& start) {
  const auto addresses = Resolve(start.store().host(), start.store().port());
  if (!addresses.ok()) return false;
  const absl::StatusOr<UniqueFd> store = Connect(*addresses, kTimeout);
  if (!store.ok()) return false;
  // If muster does not serve the store, rank 0 does, so a listener shows its
  // use.
  if (!start.store_is_served()) return true;
  const timeval timeout = absl::ToTimeval(kTimeout);
  fcntl(store->get(), F_SETFL, 0);  // blocking
  setsockopt(store->get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  send(store->get(), kCountKeys.data(), kCountKeys.size(), MSG_NOSIGNAL);
  int64_t keys = 0;
  return recv(store->get(), &keys, sizeof keys, MSG_WAITALL) == sizeof keys &&
         keys > 0;
}

}  // namespace muster
