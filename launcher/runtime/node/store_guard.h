#ifndef LAUNCHER_RUNTIME_NODE_STORE_GUARD_H_
#define LAUNCHER_RUNTIME_NODE_STORE_GUARD_H_

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"
#include "proto/control.pb.h"

namespace muster {

// PyTorch's store cannot authenticate, so this lets only connections from one
// generation's nodes through, and from this machine only the job's user.
class StoreGuard {
 public:
  // `warn` is called at most once.
  StoreGuard(Loop& loop, std::function<void(UniqueFd)> serve,
             std::function<void(const std::string&)> warn)
      : loop_(loop), serve_(std::move(serve)), warn_(std::move(warn)) {}

  // Connections wait until this is called, since other nodes' workers may start
  // before ours.
  void Admit(const proto::Start& start);

  void OnConnection(UniqueFd connection);

 private:
  void SetAddresses(std::set<std::string> addresses);
  void Refuse(const std::string& whom);

  Loop& loop_;
  std::function<void(UniqueFd)> serve_;
  std::function<void(const std::string&)> warn_;

  std::optional<std::set<std::string>> addresses_;
  std::deque<UniqueFd> waiting_;
  // Set by Admit, and watched by the lookup that it starts.
  std::shared_ptr<bool> alive_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_STORE_GUARD_H_
