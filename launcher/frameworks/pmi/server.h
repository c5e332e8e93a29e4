#ifndef LAUNCHER_FRAMEWORKS_PMI_SERVER_H_
#define LAUNCHER_FRAMEWORKS_PMI_SERVER_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "common/unique_fd.h"
#include "launcher/event/loop.h"
#include "launcher/frameworks/pmi/service.h"
#include "proto/control.pb.h"
#include "proto/keeper.pb.h"
#include "proto/worker.pb.h"

namespace muster {

// Serves PMI-1 to a node's workers for one generation, on a socket each. A
// barrier is a meeting of all ranks, to which each brings what it has put.
class PmiServer {
 public:
  using OnMet = std::function<void(const proto::WorkerReply&)>;
  // Both take a local rank. The server must outlive the meetings' replies.
  using Meet =
      std::function<void(uint32_t, const proto::WorkerRequest&, OnMet)>;
  using Kill = std::function<void(uint32_t)>;

  // `start` must have the layout. Only the first barrier has a deadline: the
  // last is in MPI_Finalize, where a rank may arrive hours after the others.
  PmiServer(Loop& loop, const proto::Start& start, uint32_t workers,
            absl::Duration init_timeout, Meet meet, Kill kill);

  // The worker's end of its socket. Not valid if descriptors have run out.
  UniqueFd Connect(uint32_t local_rank);

  // muster has told the worker to end, so an abort is no longer its own idea.
  void OnStopping(uint32_t local_rank) {
    connections_[local_rank].stopping = true;
  }

  // Call with a worker's exit. Gives it the status of its MPI_Abort, and makes
  // success without MPI_Finalize a failure. Returns what went wrong, to follow
  // the name of the worker, or nothing.
  std::string Judge(uint32_t local_rank, proto::KeeperEvent::Exited& exit);

 private:
  struct Connection {
    UniqueFd socket;
    std::optional<FdWatch> watch;
    std::string input;
    std::string problem;  // once set, only an abort is heeded
    std::optional<int> abort_code;
    bool stopping = false;
  };

  void Receive(uint32_t local_rank);
  void OnLine(uint32_t local_rank, absl::string_view line);
  void EnterBarrier(uint32_t local_rank, std::string puts);
  void LeaveBarrier(uint32_t local_rank, const proto::WorkerReply& reply);
  void Send(uint32_t local_rank, const std::string& reply);
  void HangUp(uint32_t local_rank, const std::string& problem);

  Loop& loop_;
  const absl::Duration init_timeout_;
  Meet meet_;
  Kill kill_;
  PmiService service_;
  std::deque<Connection> connections_;
};

}  // namespace muster

#endif  // LAUNCHER_FRAMEWORKS_PMI_SERVER_H_
