#ifndef COMMON_LINKS_LINK_SERVER_H_
#define COMMON_LINKS_LINK_SERVER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"

namespace muster {

// The far end of MeasureLink. It serves on threads of its own, which take no
// signals, and only clients that first send the key. Others get no byte, and
// hold nobody up.
class LinkServer {
 public:
  // Listens on a free port of `address`, which is numeric, or empty for all of
  // IPv4 and IPv6.
  static absl::StatusOr<std::unique_ptr<LinkServer>> Open(
      const std::string& address, uint64_t key);

  // Breaks off the transfers that are under way.
  ~LinkServer();

  uint32_t port() const { return port_; }

 private:
  LinkServer() = default;

  UniqueFd listener_;
  UniqueFd stop_;
  uint32_t port_ = 0;
  std::thread thread_;
};

}  // namespace muster

#endif  // COMMON_LINKS_LINK_SERVER_H_
