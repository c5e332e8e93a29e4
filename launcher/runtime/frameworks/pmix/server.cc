#include "launcher/runtime/frameworks/pmix/server.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "launcher/runtime/frameworks/pmix/helper.h"

namespace muster {
namespace {

using proto::FromPmixHelper;
using proto::ToPmixHelper;

constexpr char kLibraryVariable[] = "MUSTER_PMIX_LIBRARY";
constexpr char kNoDescriptor[] = "no descriptor is left under `ulimit -n`";

// The libpmix that the client has loaded comes first: it is sure to match,
// wherever it is installed.
std::vector<std::string> Libraries(const std::vector<std::string>& mapped_files,
                                   const Environment& environment) {
  if (const auto given = Lookup(environment, kLibraryVariable)) {
    return {*given};
  }
  std::vector<std::string> libraries;
  for (const std::string& path : mapped_files) {
    const std::string name = path.substr(path.rfind('/') + 1);
    // Python's wheels put a hash in the names of their libraries.
    if (name.starts_with("libpmix.so") || name.starts_with("libpmix-")) {
      libraries.push_back(path);
    }
  }
  libraries.emplace_back("libpmix.so.2");
  return libraries;
}

proto::KeeperRequest::Spawn HelperCommand(const Environment& client) {
  proto::KeeperRequest::Spawn spawn;
  spawn.add_arguments("/proc/self/exe");
  spawn.add_arguments(kPmixHelperCommand);
  auto& variables = *spawn.mutable_set_variables();
  // A wrapper may have set these, as `module load` does.
  for (const char* name : {"LD_LIBRARY_PATH", "PMIX_INSTALL_PREFIX",
                           "PMIX_PREFIX", "PMIX_MCA_mca_base_component_path"}) {
    if (const auto value = Lookup(client, name)) variables[name] = *value;
  }
  // The stores in shared memory need variables that the client was not given.
  variables["PMIX_MCA_gds"] = "hash";
  variables["PMIX_MCA_psec"] = "native";
  // The server would look at every device, which takes long and serves nothing.
  variables["HWLOC_SYNTHETIC"] = "pu:1";
  return spawn;
}

}  // namespace

class PmixServer::Connection : public MpiConnection {
 public:
  Connection(std::shared_ptr<PmixServer> server, uint32_t rank, UniqueFd socket,
             Events events)
      : server_(std::move(server)),
        rank_(rank),
        socket_(std::move(socket)),
        events_(std::move(events)) {
    server_->connections_[rank_] = this;
  }
  ~Connection() override { server_->connections_.erase(rank_); }

  // All ranks get the same data, so only the first to leave passes it on.
  void LeaveBarrier(const std::vector<absl::string_view>& data) override {
    if (++fences_left_ <= server_->fences_left_) return;
    server_->fences_left_ = fences_left_;
    ToPmixHelper message;
    message.set_leave_fence(absl::StrJoin(data, ""));
    server_->Send(message);
  }

  // Open MPI would go on after a fence that failed.
  void FailBarrier(const std::string& problem) override {
    if (!in_session_) return;
    if (problem_.empty()) problem_ = problem;
    events_.on_stuck();
  }

  void SkipBarrier() override {
    ToPmixHelper message;
    message.set_release(true);
    message.set_rank(rank_);
    server_->Send(message);
  }

  bool in_session() const override { return in_session_; }
  const std::string& problem() const override { return problem_; }
  const Events& events() const { return events_; }

  void OnEvent(const FromPmixHelper& event) {
    if (event.has_finalizing()) events_.on_finalizing();
    if (event.has_finalized()) in_session_ = false;
    if (event.has_log()) events_.on_message(event.log());
    if (event.has_abort()) events_.on_abort(event.abort());
    if (event.has_disconnected()) {
      server_->connections_.erase(rank_);
      events_.on_closed();
    }
  }

 private:
  const std::shared_ptr<PmixServer> server_;
  const uint32_t rank_;
  UniqueFd socket_;
  Events events_;
  bool in_session_ = true;
  uint64_t fences_left_ = 0;
  std::string problem_;
};

PmixServer::PmixServer(Loop& loop, KeeperClient& keeper,
                       const proto::PmixJob& job,
                       const std::vector<std::string>& mapped_files,
                       const Environment& environment)
    : failure_timer_(loop, [this] { TellFailure(); }) {
  std::array<int, 2> ends = {-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  UniqueFd our_end(ends[0]);
  std::vector<UniqueFd> outputs;
  outputs.emplace_back(ends[1]);
  outputs.emplace_back(open("/dev/null", O_WRONLY | O_CLOEXEC));
  if (!our_end.valid() || !outputs[1].valid()) {
    GiveUp(kNoDescriptor);
    return;
  }
  keeper.Spawn(HelperCommand(environment), std::move(outputs),
               [](const auto& /*exit*/) {});
  helper_.emplace(
      loop, std::move(our_end),
      [this](const std::string& bytes) { OnMessage(bytes); },
      [this] { GiveUp("its helper process has ended"); });
  ToPmixHelper message;
  *message.mutable_serve()->mutable_job() = job;
  for (const std::string& library : Libraries(mapped_files, environment)) {
    message.mutable_serve()->add_libraries(library);
  }
  Send(message);
}

std::unique_ptr<MpiConnection> PmixServer::Attach(
    uint32_t rank, UniqueFd socket, MpiConnection::Events events) {
  std::vector<UniqueFd> copy;
  copy.emplace_back(fcntl(socket.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy[0].valid() || !failure_.empty()) {
    GiveUp(kNoDescriptor);
  } else {
    ToPmixHelper message;
    message.set_attach(true);
    message.set_rank(rank);
    helper_->Send(message.SerializeAsString(), std::move(copy));
  }
  return std::make_unique<Connection>(shared_from_this(), rank,
                                      std::move(socket), std::move(events));
}

void PmixServer::Send(const ToPmixHelper& message) {
  if (failure_.empty()) helper_->Send(message.SerializeAsString());
}

void PmixServer::OnMessage(const std::string& bytes) {
  FromPmixHelper event;
  if (!failure_.empty() || !event.ParseFromString(bytes)) return;
  if (event.has_serving()) {
    serving_ = true;
  } else if (event.has_unservable()) {
    GiveUp(event.unservable());
  } else if (event.has_fence()) {
    for (const auto& [rank, connection] : connections_) {
      connection->events().on_barrier(
          std::exchange(*event.mutable_fence(), {}));
    }
  } else if (const auto found = connections_.find(event.rank());
             found != connections_.end()) {
    found->second->OnEvent(event);
  }
  if (event.has_finalized() || event.has_abort()) {
    ToPmixHelper answer;
    answer.set_noted(true);
    Send(answer);
  }
}

// Keeps the first cause.
void PmixServer::GiveUp(const std::string& cause) {
  if (failure_.empty()) failure_ = cause;
  failure_timer_.Start(absl::ZeroDuration());
}

void PmixServer::TellFailure() {
  // Otherwise the keeper's sweep would wait its whole grace period for the
  // helper.
  helper_.reset();
  for (const auto& [rank, connection] : connections_) {
    if (serving_) {
      connection->FailBarrier("lost its PMIx server: " + failure_);
      continue;
    }
    connection->events().on_unservable(absl::StrCat(
        "it uses Open MPI or another client of PMIx, and muster cannot run a "
        "server for it: ",
        failure_,
        ". Install OpenPMIx 3.2 or later (libpmix2 on Debian), or set ",
        kLibraryVariable,
        " to the path of its libpmix.so.2. If jobs of one rank are what you "
        "want, give --framework torch."));
  }
}

}  // namespace muster
