#ifndef LAUNCHER_RUNTIME_NODE_NAME_CHECK_H_
#define LAUNCHER_RUNTIME_NODE_NAME_CHECK_H_

#include <future>
#include <optional>
#include <string>

#include "launcher/runtime/node/options.h"
#include "proto/control.pb.h"

namespace muster {

// Keeps workers from depending on names that do not work on this node. Looks
// them up in the background; one that has not answered in time does not work.
class NameCheck {
 public:
  explicit NameCheck(const NodeOptions& options);

  // What the user gave in a static job, if it works here; else an address.
  std::string MasterAddr(const proto::Start& start) const;

  // A value for GLOO_SOCKET_IFNAME, if Gloo's own choice would fail. That is
  // the address of the host name, which is often a loopback address or nothing.
  std::optional<std::string> GlooInterface(const proto::Start& start) const;

 private:
  const NodeOptions& options_;
  std::shared_future<bool> endpoint_works_;
  std::shared_future<bool> own_address_is_local_;
  std::shared_future<std::string> host_name_address_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_NAME_CHECK_H_
