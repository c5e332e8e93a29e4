#include "launcher/runtime/frameworks/pmix/helper.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/status_macros.h"
#include "launcher/base/event/channel.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/frameworks/pmix/job_info.h"
#include "launcher/runtime/frameworks/pmix/library_port.h"
#include "launcher/runtime/frameworks/pmix/pmix_api.h"
#include "launcher/runtime/frameworks/pmix/relay.h"
#include "launcher/runtime/process/spawn.h"
#include "proto/pmix.pb.h"

namespace muster {
namespace {

using pmix::Info;
using pmix::Proc;
using proto::FromPmixHelper;
using proto::ToPmixHelper;

constexpr unsigned kSecondsToCleanUp = 2;

FromPmixHelper MakeEvent(uint32_t rank, void (FromPmixHelper::*kind)(bool)) {
  FromPmixHelper event;
  event.set_rank(rank);
  (event.*kind)(true);
  return event;
}

class Helper {
 public:
  Helper(Loop& loop, UniqueFd agent)
      : loop_(loop),
        channel_(
            loop, std::move(agent),
            [this](const std::string& bytes) { OnMessage(bytes); },
            [this] { OnAgentGone(); }) {
    instance = this;
  }

 private:
  struct Fence {
    pmix::OnData done;
    void* context;
  };

  void OnMessage(const std::string& bytes) {
    ToPmixHelper message;
    if (!message.ParseFromString(bytes)) Exit();
    if (message.has_serve()) {
      Report(Serve(message.serve()));
    } else if (message.has_attach()) {
      Attach(message.rank(), channel_.TakeDescriptor());
    } else if (message.has_release()) {
      const auto relay = relays_.find(message.rank());
      if (relay == relays_.end() || !relay->second.Release()) return;
      notes_.emplace_back([] {});
      Send(MakeEvent(message.rank(), &FromPmixHelper::set_finalized));
    } else if (message.has_noted() && !notes_.empty()) {
      notes_.front()();
      notes_.pop_front();
    } else if (message.has_leave_fence() && !fences_.empty()) {
      const auto [done, context] = fences_.front();
      fences_.pop_front();
      auto* data = new std::string(message.leave_fence());
      done(
          pmix::kSuccess, data->data(), data->size(), context,
          [](void* text) { delete static_cast<std::string*>(text); }, data);
    }
  }

  absl::Status Load(const ToPmixHelper::Serve& serve) {
    std::vector<std::string> problems;
    for (const std::string& library : serve.libraries()) {
      const absl::StatusOr<pmix::Api> api = pmix::Load(library);
      if (api.ok()) {
        api_ = *api;
        return absl::OkStatus();
      }
      problems.emplace_back(api.status().message());
    }
    return absl::NotFoundError(absl::StrJoin(problems, "; "));
  }

  absl::Status Check(const char* function, pmix::Status status) const {
    if (status == pmix::kSuccess || status == pmix::kDoneAtOnce) {
      return absl::OkStatus();
    }
    return absl::InternalError(
        absl::StrCat(function, " failed with ", api_.error_string(status)));
  }

  absl::Status Serve(const ToPmixHelper::Serve& serve) {
    RETURN_IF_ERROR(Load(serve));
    const proto::PmixJob& job = serve.job();
    const auto& ranks = job.hosts(static_cast<int>(job.own_host())).ranks();
    // Without `control_job`, the library would not remove a dead client's
    // shared memory. It does that itself, and passes on only other requests.
    host_ = {.connected = OnConnected,
             .finalized = OnFinalized,
             .abort = OnAbort,
             .fence = OnFence,
             .log = OnLog,
             .control_job = [](auto...) { return pmix::kNotSupported; }};
    pmix::InfoList server = pmix::ServerInfo(job);
    RETURN_IF_ERROR(
        Check("PMIx_server_init",
              api_.server_init(&host_, server.data(), server.size())));
    started_ = true;
    ASSIGN_OR_RETURN(LibraryPort port, LibraryPort::Restrict(ranks.size()));
    Proc proc{};
    job.name().copy(proc.job, sizeof proc.job - 1);
    pmix::InfoList info = pmix::JobInfo(job);
    RETURN_IF_ERROR(Check("PMIx_server_register_nspace",
                          api_.register_job(proc.job, ranks.size(), info.data(),
                                            info.size(), nullptr, nullptr)));
    for (const uint32_t rank : ranks) {
      proc.rank = rank;
      RETURN_IF_ERROR(Check("PMIx_server_register_client",
                            api_.register_client(&proc, geteuid(), getegid(),
                                                 nullptr, nullptr, nullptr)));
    }
    port_ = std::move(port);
    return absl::OkStatus();
  }

  void Attach(uint32_t rank, UniqueFd client) {
    if (!port_) return;
    if (!client.valid()) {
      return Report(absl::ResourceExhaustedError("no descriptor is left"));
    }
    absl::StatusOr<UniqueFd> library = port_->Connect();
    if (!library.ok()) return Report(library.status());
    PmixRelay::Events events = {
        .on_finalizing =
            [this, rank] {
              Send(MakeEvent(rank, &FromPmixHelper::set_finalizing));
            },
        .on_client_gone =
            [this, rank] {
              relays_.erase(rank);
              Send(MakeEvent(rank, &FromPmixHelper::set_disconnected));
              if (agent_gone_) OnAgentGone();
            },
        .on_refused =
            [this] {
              Report(absl::InternalError("libpmix has closed the connection"));
            }};
    relays_.try_emplace(rank, loop_, std::move(client), *std::move(library),
                        std::move(events));
  }

  // Stay while there are clients: one that lost its server would abort, rather
  // than use its grace period.
  void OnAgentGone() {
    agent_gone_ = true;
    if (relays_.empty()) Exit();
  }

  void Report(const absl::Status& status) {
    if (status.ok()) return;
    FromPmixHelper event;
    event.set_unservable(std::string(status.message()));
    Send(event);
  }

  void Send(const FromPmixHelper& message) {
    if (!agent_gone_) channel_.Send(message.SerializeAsString());
  }

  // Finalizing removes the files that the clients have asked the server to.
  [[noreturn]] void Exit() {
    alarm(kSecondsToCleanUp);
    if (started_) api_.server_finalize();
    _exit(0);
  }

  // Sends `event` to the agent. The client is held until the agent has
  // acknowledged it, so the agent never sees the client's exit first.
  pmix::Status SendAndHold(const FromPmixHelper& event, pmix::OnDone done,
                           void* context) {
    loop_.Post([=, this] {
      notes_.emplace_back([=] { done(pmix::kSuccess, context); });
      Send(event);
    });
    return pmix::kSuccess;
  }

  // The rest are called on the library's thread.

  // Each rank may connect only once: after it has gone, any process could take
  // the port that it connected from.
  static pmix::Status OnConnected(const Proc* proc, void* /*object*/,
                                  pmix::OnDone /*done*/, void* /*context*/) {
    if (!instance->connected_.insert(proc->rank).second) return pmix::kError;
    instance->loop_.Post([rank = proc->rank] {
      instance->Send(MakeEvent(rank, &FromPmixHelper::set_serving));
    });
    return pmix::kDoneAtOnce;
  }

  static pmix::Status OnFinalized(const Proc* proc, void* /*object*/,
                                  pmix::OnDone done, void* context) {
    return instance->SendAndHold(
        MakeEvent(proc->rank, &FromPmixHelper::set_finalized), done, context);
  }

  static pmix::Status OnAbort(const Proc* proc, void* /*object*/, int code,
                              const char* /*message*/, Proc* /*procs*/,
                              size_t /*count*/, pmix::OnDone done,
                              void* context) {
    FromPmixHelper event;
    event.set_rank(proc->rank);
    event.set_abort(code);
    return instance->SendAndHold(event, done, context);
  }

  static pmix::Status OnFence(const Proc* procs, size_t count,
                              const Info* /*info*/, size_t /*info_count*/,
                              char* data, size_t size, pmix::OnData done,
                              void* context) {
    if (count != 1 || procs->rank != pmix::kEveryRank) {
      return pmix::kNotSupported;
    }
    FromPmixHelper event;
    event.set_fence(std::string(data, data + size));
    instance->loop_.Post([=] {
      instance->fences_.push_back({done, context});
      instance->Send(event);
    });
    return pmix::kSuccess;
  }

  // Open MPI's explanations of its errors come this way.
  static void OnLog(const Proc* proc, const Info* items, size_t count,
                    const Info* /*info*/, size_t /*info_count*/,
                    pmix::OnDone done, void* context) {
    FromPmixHelper event;
    event.set_rank(proc->rank);
    for (const Info& item : std::span(items, count)) {
      const auto& [text, size] = item.value.text;
      if (item.value.type != pmix::Type::kString || text == nullptr) continue;
      event.mutable_log()->append(text);
    }
    instance->loop_.Post([=] {
      if (event.has_log()) instance->Send(event);
      // After kNotSupported, the client prints the message itself.
      if (done != nullptr) {
        done(event.has_log() ? pmix::kSuccess : pmix::kNotSupported, context);
      }
    });
  }

  // The library's callbacks have no argument that could lead here.
  static inline Helper* instance = nullptr;

  Loop& loop_;
  Channel channel_;
  pmix::Api api_{};
  pmix::Host host_{};
  bool started_ = false;
  std::optional<LibraryPort> port_;       // once the job is registered
  std::map<uint32_t, PmixRelay> relays_;  // by rank
  bool agent_gone_ = false;
  std::set<uint32_t> connected_;  // only for the library's thread
  // What waits for the agent's answer, oldest first.
  std::deque<Fence> fences_;
  std::deque<std::function<void()>> notes_;
};

}  // namespace

void RunPmixHelper() {
  prctl(PR_SET_NAME, "muster-pmix");
  // Schedulers and the keeper's sweeps signal every process, but the clients
  // need this one for as long as they live.
  for (const int signal :
       {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGPIPE, SIGXCPU}) {
    std::signal(signal, SIG_IGN);
  }
  UniqueFd agent(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  dup2(STDERR_FILENO, STDOUT_FILENO);
  RaiseOpenFileLimit();
  Loop loop;
  Helper helper(loop, std::move(agent));
  loop.Run();
  _exit(0);
}

}  // namespace muster
