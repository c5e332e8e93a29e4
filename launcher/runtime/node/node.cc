#include "launcher/runtime/node/node.h"

#include <csignal>
#include <filesystem>
#include <utility>

#include "absl/time/clock.h"
#include "common/check_worker.h"
#include "common/version.h"
#include "launcher/base/event/logging.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"
#include "launcher/observe/json_files.h"
#include "launcher/observe/verdict_text.h"
#include "launcher/runtime/node/link_tester.h"
#include "launcher/runtime/records/record_folder.h"

namespace muster {
namespace {

constexpr size_t kMaxVerdictsKept = 100;

// The rank that exits first after a check has found a fault is not to blame.
proto::Verdict ForCheck(proto::Verdict verdict) {
  if (verdict.exit_status() != kCheckFoundFault) return verdict;
  verdict.set_exit_status(1);
  verdict.set_detail("the check has found a fault, which its report names");
  verdict.clear_first_failure();
  verdict.clear_failed_after();
  verdict.clear_stopped();
  return verdict;
}

proto::JobRecord NewRecord(const NodeOptions& options) {
  proto::JobRecord record;
  record.mutable_writer()->set_host(options.self().host());
  record.mutable_writer()->set_pid(getpid());
  record.mutable_writer()->set_version(kVersion);
  record.mutable_writer()->set_endpoint_host(options.agent.endpoint.host());
  record.mutable_writer()->set_endpoint_port(options.agent.endpoint.port());
  record.set_job_id(options.rules().job_id());
  record.set_max_restarts(options.rules().max_restarts());
  for (const std::string& word : options.workers.ShownCommand())
    *record.add_command() = word;
  std::error_code error;
  record.set_folder(Printable(std::filesystem::current_path(error).native()));
  return record;
}

}  // namespace

Node::Node(Loop& loop, const NodeOptions& options, AgentDriver& agent,
           Outputs& outputs, Workers& workers)
    : loop_(loop),
      options_(options),
      agent_(agent),
      outputs_(outputs),
      workers_(workers),
      store_(loop, options, outputs),
      telemetry_(loop, options, outputs, workers),
      steering_(loop, options, agent, workers),
      record_writer_(loop, RecordFolder(options.environment),
                     [this](const std::string& line) { Say(line); }),
      recorder_(loop, NewRecord(options), options.secret,
                {.timeline =
                     [this] {
                       return options_.keeps_record
                                  ? agent_->recorded_timeline()
                                  : nullptr;
                     },
                 .write =
                     [this](const proto::JobRecord& record) {
                       record_writer_.Write(record);
                       OnRecord(record);
                     }}),
      network_(
          loop, options, agent,
          {.on_message = [this](const auto& message) { OnMessage(message); },
           .on_store_connection =
               [this](UniqueFd fd) { store_.Serve(std::move(fd)); },
           .say = [this](const std::string& line) { Say(line); },
           .observer = &telemetry_.job()}) {}

void Node::Run() {
  for (const std::string& remark : options_.remarks) Say(remark);
  agent_.Start(options_.agent, network_.link(), workers_, *this);
  loop_.Run();
  EndProcess(kExitUnavailable);
}

void Node::OnStopSignal(int signal) {
  const bool is_repeat = std::exchange(interrupted_, true);
  outputs_.GiveUpOnStall();
  if (only_output_is_left_) {
    if (is_repeat && (signal == SIGINT || signal == SIGQUIT)) {
      outputs_.GiveUpSoon();
    }
    return;
  }
  if (!is_repeat && signal == SIGINT && outputs_.err().is_terminal()) {
    Say("stopping the job; press Ctrl-C again to kill it");
  }
  agent_->OnStopSignal(signal, MonotonicNow());
}

void Node::OnMessage(const proto::MasterMessage& message) {
  telemetry_.OnMessage(message);
  steering_.OnMessage(message);
  recorder_.OnMessage(message);
  if (message.dismiss().has_job()) {
    own_verdict_ = message.dismiss().job();
    own_verdict_at_ = MonotonicNow();
  }
  if (!message.has_start()) return;
  store_.OnStart(message.start());
  own_verdict_.set_generation(message.start().generation());
  own_verdict_.set_restarts_used(message.start().restarts_used());
}

absl::StatusOr<StoreOffer> Node::ResetStore(const proto::Prepare& prepare) {
  return store_.Reset(prepare);
}

uint32_t Node::OpenLinkPort(uint64_t key) {
  auto server = LinkServer::Open(options_.bind_address.value_or(""), key);
  link_server_ = server.ok() ? *std::move(server) : nullptr;
  return link_server_ ? link_server_->port() : 0;
}

void Node::MeasureLinks(const proto::LinkTest& test) {
  MeasureLinksInBackground(loop_, test, [this](const auto& results) {
    agent_->OnLinksMeasured(results);
  });
}

void Node::Say(const std::string& line) {
  LOG(INFO) << line;
  telemetry_.OnSaid(line);
  Show(line);
}

void Node::NoteExit(const WorkerExit& exit) {
  telemetry_.OnWorkerExit(exit);
  steering_.OnWorkerExit();
}

void Node::NoteOrphan(const proto::Timeline& timeline) {
  telemetry_.job().OnTimeline(timeline);
  telemetry_.job().OnStopping(timeline.generations().rbegin()->reason());
  recorder_.OnFailure();
}

void Node::Report(const proto::Verdict& verdict) {
  Record(options_.is_check ? ForCheck(verdict) : verdict);
}

void Node::Record(const proto::Verdict& verdict) {
  if (verdicts_.size() == kMaxVerdictsKept) verdicts_.erase(verdicts_.begin());
  verdicts_.push_back(verdict);
  telemetry_.job().OnVerdict(verdict);
  recorder_.OnVerdict(verdict);
  if ((verdict.exit_status() != 0 || HasSummary(verdict)) &&
      workers_.PrintsVerdicts()) {
    const std::string text = VerdictText(verdict);
    LOG(INFO) << text;
    verdict.exit_status() == 0 && verdict.final() ? ShowSummary(text)
                                                  : Show(text);
  }
}

void Node::Exit(int status, const std::string& reason) {
  if (std::exchange(exiting_, true)) return;
  if (options_.is_check && status == kCheckFoundFault) status = 1;
  LOG(INFO) << "exiting with status " << status;
  std::string failure = reason;
  if (reason.empty() && !verdicts_.empty()) {
    failure = VerdictText(verdicts_.back());
  } else {
    if (workers_.PrintsVerdicts()) Say(reason);
    // The job may go on, but this node's report must say how the node ended.
    proto::Verdict& own = verdicts_.emplace_back(own_verdict_);
    own.set_max_restarts(agent_->uplink().rules().max_restarts());
    own.set_job_age_us(
        own.job_age_us() +
        absl::ToInt64Microseconds(MonotonicNow() - own_verdict_at_));
    own.set_unix_us(absl::ToUnixMicros(absl::Now()));
    own.set_job_id(options_.rules().job_id());
    own.set_cause(status > ExitStatusForSignal(0) ? proto::Verdict::NODE_LEFT
                                                  : proto::Verdict::NOT_FORMED);
    own.set_exit_status(status);
    own.set_detail(reason);
    own.set_final(true);
  }

  recorder_.OnExit(agent_->gave_up(), agent_->HadWorkersInLatestGeneration());
  network_.Finish([this, failure, status] {
    workers_.Finish(failure, status, [this, status] {
      only_output_is_left_ = true;
      WriteReports();
      record_writer_.Finish([this, status] {
        telemetry_.CheckEvents();
        outputs_.Flush([this, status] { FinishOutput(status); });
      });
    });
  });
}

// The last event has the node's own status, which is known only now.
void Node::FinishOutput(int status) {
  const int own_status = outputs_.ExitStatus(status);
  if (own_status != status && workers_.PrintsVerdicts()) {
    Say("the workers succeeded, but this node could not store all output");
  }
  telemetry_.OnExit(own_status);
  outputs_.Flush([this, status] {
    steering_.Finish(
        [this, status] { EndProcess(outputs_.ExitStatus(status)); });
  });
}

void Node::WriteReport(const std::string& path, const std::string& text) {
  if (path == "/dev/stdout") return outputs_.out().WriteWhole(text);
  if (path == "/dev/stderr") return outputs_.err().WriteWhole(text);
  const absl::Status written = WriteFile(path, text);
  if (written.ok()) return;
  Say("warning: " + std::string(written.message()));
  if (!absl::IsCancelled(written)) outputs_.NoteFailure();
}

void Node::WriteReports() {
  if (!options_.report_file.empty()) {
    WriteReport(options_.report_file, ReportJson(verdicts_));
  }
  const auto error_file =
      Lookup(options_.environment, "TORCHELASTIC_ERROR_FILE");
  if (error_file && workers_.PrintsVerdicts() &&
      verdicts_.back().has_first_failure()) {
    WriteReport(*error_file, ErrorFileFor(verdicts_.back().first_failure()));
  }
}

// gRPC's and the writers' threads are left to the kernel: an orderly shutdown
// would only wait for peers.
void Node::EndProcess(int status) {
  google::FlushLogFiles(google::GLOG_INFO);
  _exit(status);
}

}  // namespace muster
