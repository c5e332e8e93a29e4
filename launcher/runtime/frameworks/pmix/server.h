#ifndef LAUNCHER_RUNTIME_FRAMEWORKS_PMIX_SERVER_H_
#define LAUNCHER_RUNTIME_FRAMEWORKS_PMIX_SERVER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/environment.h"
#include "common/unique_fd.h"
#include "launcher/base/event/channel.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/frameworks/mpi_connection.h"
#include "launcher/runtime/process/keeper_client.h"
#include "proto/pmix.pb.h"

namespace muster {

// Serves PMIx to a node's processes of one MPI job, through a helper process
// (helper.h). That ends once this and all its clients are gone.
class PmixServer : public std::enable_shared_from_this<PmixServer> {
 public:
  // `mapped_files` and `environment` are a client's, as far as they are known.
  PmixServer(Loop& loop, KeeperClient& keeper, const proto::PmixJob& job,
             const std::vector<std::string>& mapped_files,
             const Environment& environment);

  // Once for each rank. The connection keeps the server alive, and `socket`
  // open whatever goes wrong: with no server, Open MPI 5 would go on alone.
  std::unique_ptr<MpiConnection> Attach(uint32_t rank, UniqueFd socket,
                                        MpiConnection::Events events);

 private:
  class Connection;

  void OnMessage(const std::string& bytes);
  void Send(const proto::ToPmixHelper& message);
  void GiveUp(const std::string& cause);
  void TellFailure();

  std::optional<Channel> helper_;
  std::map<uint32_t, Connection*> connections_;  // by rank
  bool serving_ = false;
  uint64_t fences_left_ = 0;
  std::string failure_;
  Timer failure_timer_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_FRAMEWORKS_PMIX_SERVER_H_
