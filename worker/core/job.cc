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

namespace muster::worker {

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
    if (!has_peers && !HasBootstrap(environment)) return job;
    ASSIGN_OR_RETURN(socket, StartOwnAgent(environment));
    job->own_agent_ = true;
  }
  job->agent_ = std::make_unique<AgentClient>(std::move(socket), job->failure_);
  const Failure::Listener listener(
      job->failure_, [&](const absl::Status& why) { call.failure.Set(why); });
  const absl::Status attached = job->Attach(ticket, call);
  // That code is for keys.
  if (absl::IsAlreadyExists(attached))
    return absl::FailedPreconditionError(attached.message());
  RETURN_IF_ERROR(attached);
  return job;
}

absl::Status Job::Attach(const std::string& ticket, const Call& call) {
  proto::WorkerRequest request;
  request.mutable_attach()->set_protocol(kProtocolVersion);
  request.mutable_attach()->set_version(kVersion);
  request.mutable_attach()->set_ticket(ticket);
  ASSIGN_OR_RETURN(const auto reply, Request(std::move(request), call));
  const auto& given = reply.placement();
  if (given.rank() >= given.world_size() ||
      given.world_size() > kMaxWorldSize) {
    return absl::InternalError(
        absl::StrFormat("The agent made this process rank %d of %d.",
                        given.rank(), given.world_size()));
  }
  placement_ = {
      .rank = static_cast<int>(given.rank()),
      .world_size = static_cast<int>(given.world_size()),
      .local_rank = static_cast<int>(given.local_rank()),
      .local_world_size = static_cast<int>(given.local_world_size()),
      .generation = static_cast<int>(given.generation()),
      .device = static_cast<int>(given.device()),
      .address = given.address(),
  };
  return absl::OkStatus();
}

absl::StatusOr<proto::WorkerReply> Job::Request(proto::WorkerRequest request,
                                                const Call& call) {
  return agent_->Request(std::move(request), call);
}

absl::StatusOr<std::vector<std::string>> Job::Meet(const Team& team,
                                                   const Meeting& meeting,
                                                   const Call& call) {
  if (agent_ == nullptr) {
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
  meet.set_group(team.id());
  meet.mutable_members()->Add(team.encoded().begin(), team.encoded().end());
  ASSIGN_OR_RETURN(const auto reply, Request(std::move(request), call));
  return std::vector<std::string>(reply.values().begin(), reply.values().end());
}

absl::Status Job::Put(const std::string& key, const std::string& value,
                      const Call& call) {
  proto::WorkerRequest request;
  request.mutable_put()->set_key(key);
  request.mutable_put()->set_value(value);
  return Request(std::move(request), call).status();
}

absl::StatusOr<std::string> Job::Get(const std::string& key, const Call& call) {
  proto::WorkerRequest request;
  request.mutable_get()->set_key(key);
  ASSIGN_OR_RETURN(const auto reply, Request(std::move(request), call));
  return reply.value();
}

void Job::Detach() {
  if (agent_ != nullptr) agent_->Detach();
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
  if (agent_ != nullptr) close(agent_->socket());
}

}  // namespace muster::worker
