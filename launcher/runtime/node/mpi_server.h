#ifndef LAUNCHER_RUNTIME_NODE_MPI_SERVER_H_
#define LAUNCHER_RUNTIME_NODE_MPI_SERVER_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/environment.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/frameworks/mpi_connection.h"
#include "launcher/runtime/frameworks/pmi/service.h"
#include "launcher/runtime/frameworks/pmix/server.h"
#include "launcher/runtime/net/listener.h"
#include "launcher/runtime/node/dialer.h"
#include "launcher/runtime/node/library_socket.h"
#include "launcher/runtime/node/mpi_world.h"
#include "launcher/runtime/node/options.h"
#include "launcher/runtime/node/worker_process.h"
#include "launcher/runtime/output/console.h"
#include "launcher/runtime/process/keeper_client.h"

namespace muster {

// Serves MPI to a node's workers for one generation. Each has a port on
// loopback, open to our user only, which MPI_Init dials. The n-th programs of
// all ranks meet there and become one MPI job, whose barriers are meetings too.
//
// Without --framework mpi, a job may only be loading MPI in passing: with some
// of its ranks, or without MPI_Finalize. Nothing tells that from an MPI job
// that is slow or broken, except that its ranks also meet by other means:
// through PyTorch's store, or the worker library. Only then is a rank spared
// the wait for ranks that live on.
class MpiServer {
 public:
  // All must outlive this.
  struct Node {
    LibrarySocket& library;
    KeeperClient& keeper;
    Outputs& outputs;
    const std::deque<WorkerProcess>& workers;
  };

  // What went wrong with a worker's MPI.
  struct Remark {
    void AddTo(proto::Failure& failure) const;

    std::string text;  // to follow the name of the worker
    std::string start_error;
    std::string report;  // its MPI library's last, before an abort
  };

  using Exit = proto::KeeperEvent::Exited;
  using OnJudged = std::function<void(const Exit&, const Remark&)>;

  // Keeps MPI's files in `scratch`, unless that is empty.
  MpiServer(Loop& loop, const NodeOptions& options, const proto::Start& start,
            Node node, const std::string& scratch);
  ~MpiServer();

  // Call these in this order for each worker, the last only for PMI_FD. It is
  // not valid if descriptors have run out.
  absl::Status Listen(uint32_t local_rank);
  Environment Variables(uint32_t local_rank) const;
  UniqueFd ConnectPmi(uint32_t local_rank);

  // muster has told the worker to end, so a later abort is not the worker's
  // fault.
  void OnStopping(uint32_t local_rank);

  // Call with a worker's exit. Gives it the status of its MPI_Abort, and makes
  // success without MPI_Finalize a failure, unless MPI was loaded in passing.
  // `done` is called at once, or when that is known.
  void Judge(uint32_t local_rank, Exit exit, OnJudged done);
  // Calls every `done` that is still due.
  void Finish();

 private:
  // A process that has called MPI_Init, or may do so through PMI_FD.
  struct Process {
    uint32_t local_rank = 0;
    UniqueFd socket;  // until it has a connection
    bool speaks_pmix = false;
    Dialer dialer;
    uint64_t program = 0;  // counts its rank's, from 1; 0 for PMI_FD
    bool alone = false;
    std::unique_ptr<MpiConnection> connection;
    bool has_met = false;
    uint32_t open_barriers = 0;
    // Since when it has waited in MPI_Init's meeting, or for the others to
    // finalize.
    std::optional<absl::Time> waiting_since;
  };

  struct Worker {
    std::optional<Listener> listener;
    uint32_t port = 0;
    uint64_t programs = 0;
    std::optional<int> abort_code;
    Remark remark;
    std::optional<absl::Time> killed_at;  // for its remark
    std::string report;
    bool left_session = false;
    bool stopping = false;
    Exit exit;
    OnJudged on_judged;
  };

  using OnMet = std::function<void(const proto::WorkerReply&)>;

  // mpi_admission.cc: from a connection to its place in a job.
  void OnDialled(char first_byte, UniqueFd socket);
  void Admit(uint64_t id);
  void OnAdmission(uint64_t id, const proto::WorkerReply& reply);
  void OnOthersAbsent(uint64_t id, const proto::WorkerReply& reply);
  void Join(uint64_t id, const MpiWorld& world);
  void LeaveAlone(uint64_t id, const std::string& why);
  void ServePmix(uint64_t id, proto::PmixJob job);
  void StartWaiting(Process& process);
  void ReviewWaits();
  void AskIfMetOtherwise(std::function<void(bool)> done);

  // mpi_server.cc
  std::shared_ptr<PmiService> ServiceFor(uint64_t program,
                                         const std::vector<uint32_t>& sizes);
  MpiConnection::Events EventsFor(uint64_t id);
  void EnterBarrier(uint64_t id, std::string data);
  void LeaveBarrier(uint64_t id, const proto::WorkerReply& reply);
  void Kill(uint32_t local_rank, const Remark& remark);
  void NoteEnd(const Process& process);
  void Conclude(uint32_t local_rank, bool excused);
  void Meet(uint32_t local_rank, proto::WorkerRequest::Meet meet,
            absl::Duration timeout, OnMet on_met);
  // Wraps `task` so that it does nothing once this server is destroyed.
  template <typename Task>
  auto WhileAlive(Task task) {
    return [alive = std::weak_ptr(alive_),
            task = std::move(task)](const auto&... arguments) {
      if (!alive.expired()) task(arguments...);
    };
  }
  std::string Folder() const { return scratch_ + "/mpi"; }
  uint32_t RankOf(uint32_t local_rank) const {
    return start_.first_rank() + local_rank;
  }

  static constexpr char kInit[] = "MPI_Init";
  // How long ranks that load MPI in passing wait for the others to do the same.
  static constexpr absl::Duration kPatience = absl::Seconds(10);

  Loop& loop_;
  const NodeOptions& options_;
  const proto::Start start_;
  const Node node_;
  const bool strict_;  // --framework mpi
  const std::string scratch_;
  bool made_folder_ = false;

  std::deque<Worker> workers_;
  ProtocolDemux demux_;
  // Each stays until it has a connection, and that has closed.
  std::map<uint64_t, Process> processes_;
  uint64_t last_process_ = 0;
  // By program.
  std::map<uint64_t, std::weak_ptr<PmiService>> services_;
  std::map<uint64_t, std::weak_ptr<PmixServer>> pmix_servers_;

  std::optional<absl::Time> met_otherwise_since_;
  std::string why_passing_;  // once such a job has had a rank go on alone
  bool warned_ = false;
  Timer review_timer_;
  absl::Duration review_interval_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_MPI_SERVER_H_
