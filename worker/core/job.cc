#include "worker/core/job.h"

#include <unistd.h>

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "common/bootstrap.h"
#include "common/status_macros.h"
#include "common/version.h"
#include "worker/core/agent_client.h"
#include "worker/core/agent_socket.h"
#include "worker/core/job_store.h"

namespace muster::worker {
namespace {

constexpr std::chrono::minutes kLateAgentTimeout(1);

proto::StoreRequest OwnKey(const std::string& name) {
  proto::StoreRequest key;
  key.set_internal(true);
  key.set_name(name);
  return key;
}

}  // namespace

absl::StatusOr<Milliseconds> DefaultTimeout(const Environment& environment) {
  const auto text = Lookup(environment, "MUSTER_TIMEOUT");
  if (!text) return std::chrono::minutes(10);
  double seconds = 0;
  if (absl::SimpleAtod(*text, &seconds) && seconds > 0) {
    return std::clamp(absl::ToChronoMilliseconds(absl::Seconds(seconds)),
                      Milliseconds(1), kLongestTimeout);
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "MUSTER_TIMEOUT is '%s', but must be a number of seconds above 0.",
      *text));
}

Job::Job(Environment environment) : environment_(std::move(environment)) {}

Job::~Job() = default;

absl::StatusOr<std::unique_ptr<Job>> Job::Join(const Environment& environment,
                                               const Call& call) {
  std::unique_ptr<Job> job(new Job(environment));
  UniqueFd socket;
  std::string ticket;
  if (const auto name = Lookup(environment, kAgentSocketVariable)) {
    ASSIGN_OR_RETURN(socket, ConnectToAgent(*name, call.deadline));
    ticket = Lookup(environment, kWorkerTicketVariable).value_or("");
  } else {
    ASSIGN_OR_RETURN(const bool has_peers, HasPeers(environment));
    job->alone_ = !has_peers && !HasBootstrap(environment);
    if (job->alone_) return job;
    ASSIGN_OR_RETURN(socket, StartOwnAgent(environment));
    job->own_agent_ = true;
  }
  job->agent_ = std::make_unique<AgentClient>(std::move(socket), job->failure_);
  const Failure::Listener listener(job->failure_, call.failure);
  job->has_agent_ = true;
  const absl::StatusOr<Placement> attached = job->Attach(ticket, call);
  // The public interface reserves MUSTER_ALREADY_EXISTS for the store's keys.
  if (absl::IsAlreadyExists(attached.status()))
    return absl::FailedPreconditionError(attached.status().message());
  ASSIGN_OR_RETURN(job->placement_, attached);
  return job;
}

absl::StatusOr<Placement> Job::Attach(const std::string& ticket,
                                      const Call& call) {
  proto::WorkerRequest request;
  request.mutable_attach()->set_protocol(kProtocolVersion);
  request.mutable_attach()->set_version(kVersion);
  request.mutable_attach()->set_ticket(ticket);
  ASSIGN_OR_RETURN(const auto reply, agent_->Request(std::move(request), call));
  const auto& given = reply.placement();
  if (given.rank() >= given.world_size() ||
      given.world_size() > kMaxWorldSize) {
    return absl::InternalError(
        absl::StrFormat("The agent made this process rank %d of %d.",
                        given.rank(), given.world_size()));
  }
  return Placement{
      .rank = static_cast<int>(given.rank()),
      .world_size = static_cast<int>(given.world_size()),
      .local_rank = static_cast<int>(given.local_rank()),
      .local_world_size = static_cast<int>(given.local_world_size()),
      .generation = static_cast<int>(given.generation()),
      .device = static_cast<int>(given.device()),
      .address = given.address(),
  };
}

// This takes milliseconds. It is not bound to the call that needs it, whose
// cancellation would otherwise end the job.
absl::Status Job::StartLateAgent() {
  const std::lock_guard lock(starting_agent_);
  if (has_agent_) return absl::OkStatus();
  // The agent must see no variable that would make it join a larger job.
  Environment bare;
  for (const char* name : {"MUSTER_BINARY", "LD_LIBRARY_PATH"}) {
    if (const auto value = Lookup(environment_, name)) bare[name] = *value;
  }
  ASSIGN_OR_RETURN(UniqueFd socket, StartOwnAgent(bare));
  agent_ = std::make_unique<AgentClient>(std::move(socket), failure_);
  const absl::Status attached =
      Attach("", {Deadline(kLateAgentTimeout), failure_}).status();
  if (!attached.ok()) failure_.Set(attached);
  has_agent_ = true;
  return attached;
}

absl::StatusOr<proto::WorkerReply> Job::Request(proto::WorkerRequest request,
                                                const Call& call) {
  if (!has_agent_) RETURN_IF_ERROR(StartLateAgent());
  return agent_->Request(std::move(request), call);
}

absl::StatusOr<std::vector<std::string>> Job::Meet(const GroupMembers& members,
                                                   const Meeting& meeting,
                                                   const Call& call) {
  if (alone_) {
    if (!meeting.problem.empty())
      return absl::UnavailableError(meeting.problem);
    return std::vector<std::string>(meeting.value.empty() ? 0 : 1,
                                    meeting.value);
  }
  proto::WorkerRequest request;
  auto& meet = *request.mutable_meet();
  meet.set_name(meeting.name);
  meet.set_nccl_version(meeting.nccl_version);
  meet.set_value(meeting.value);
  meet.set_problem(meeting.problem);
  meet.set_gpu(meeting.gpu);
  meet.set_group(members.id());
  meet.mutable_members()->Add(members.encoded().begin(),
                              members.encoded().end());
  ASSIGN_OR_RETURN(const auto reply, Request(std::move(request), call));
  return std::vector<std::string>(reply.values().begin(), reply.values().end());
}

absl::Status Job::Put(const std::string& key, const std::string& value,
                      const Call& call) {
  return JobStore(*this, call).Set(OwnKey(key), value).status();
}

absl::StatusOr<std::string> Job::Get(const std::string& key, const Call& call) {
  proto::StoreRequest request = OwnKey(key);
  request.set_wait(true);
  return JobStore(*this, call).Get(request);
}

void Job::Detach() {
  if (has_agent_) agent_->Detach();
}

absl::Status Job::WaitForOwnAgent(const Call& call) {
  if (!own_agent_ || agent_->WaitForClose(call)) return absl::OkStatus();
  RETURN_IF_ERROR(call.failure.status());
  return absl::DeadlineExceededError(absl::StrFormat(
      "The job that this process left was still running after %s. Every rank "
      "must finalize before any can initialize again.",
      call.deadline.ToString()));
}

void Job::CloseAfterFork() {
  if (has_agent_) close(agent_->socket());
}

}  // namespace muster::worker
