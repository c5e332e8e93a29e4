#include "launcher/runtime/node/steering_server.h"

#include <utility>

#include "absl/strings/str_join.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/steering/inquiries.h"
#include "launcher/runtime/steering/owner_socket.h"

namespace muster {

class SteeringServer::Impl {
 public:
  Impl(Loop& loop, const NodeOptions& options, AgentDriver& agent,
       WatchedWorkers& workers)
      : loop_(loop),
        options_(options),
        agent_(agent),
        inquiries_(loop, options.self().node_id(), workers, options.environment,
                   options.workers.virtual_gpus,
                   [this](const proto::RoutedRequest& reply) {
                     proto::AgentMessage message;
                     *message.mutable_reply() = reply;
                     agent_->SendToMaster(message);
                   }),
        socket_(loop, {.on_request =
                           [this](uint64_t client, const auto& request) {
                             PassOn(client, request);
                           },
                       .on_closed = [](uint64_t) {},
                       .introduce = [this] { return Introduce(); }}) {}

  void OnMessage(const proto::MasterMessage& message) {
    if (message.has_reply()) {
      socket_.Send(message.reply().asker(), message.reply().body());
    } else if (message.has_inquiry()) {
      inquiries_.Answer(message.inquiry());
    } else if (message.has_welcome()) {
      inquiries_.OnNewStream();
    } else if (message.has_start()) {
      loop_.Post([this] { inquiries_.OnGeneration(); });
    }
  }

  void OnWorkerExit() { inquiries_.OnWorkerExit(); }
  void Finish(std::function<void()> done) { socket_.Finish(std::move(done)); }

 private:
  void PassOn(uint64_t client, const proto::SteeringRequest& request) {
    if (!agent_->uplink().welcomed()) {
      proto::SteeringReply reply;
      reply.set_tag(request.tag());
      reply.set_refusal("this node is waiting for its master at " +
                        agent_->uplink().Trouble());
      return socket_.Send(client, reply.SerializeAsString());
    }
    proto::AgentMessage message;
    message.mutable_request()->set_asker(client);
    message.mutable_request()->set_body(request.SerializeAsString());
    agent_->SendToMaster(message);
  }

  proto::SteeringReply::Introduction Introduce() {
    const Uplink& uplink = agent_->uplink();
    const WorkerOptions& workers = options_.workers;
    std::vector<std::string> words = workers.program;
    // Not the interpreter and its flags, which are the same for every job.
    if (!workers.script.empty()) words = {workers.script};
    words.insert(words.end(), workers.arguments.begin(),
                 workers.arguments.end());
    proto::SteeringReply::Introduction introduction;
    introduction.set_job_id(uplink.rules().job_id());
    introduction.set_master_id(uplink.master_id());
    if (options_.agent.endpoint.port() != 0) {
      introduction.set_endpoint(HostPort(options_.agent.endpoint));
    }
    introduction.set_command(Printable(absl::StrJoin(words, " ")));
    return introduction;
  }

  Loop& loop_;
  const NodeOptions& options_;
  AgentDriver& agent_;
  Inquiries inquiries_;
  OwnerSocket socket_;
};

SteeringServer::SteeringServer(Loop& loop, const NodeOptions& options,
                               AgentDriver& agent, WatchedWorkers& workers)
    : impl_(std::make_unique<Impl>(loop, options, agent, workers)) {}

SteeringServer::~SteeringServer() = default;

void SteeringServer::OnMessage(const proto::MasterMessage& message) {
  impl_->OnMessage(message);
}

void SteeringServer::OnWorkerExit() { impl_->OnWorkerExit(); }

void SteeringServer::Finish(std::function<void()> done) {
  impl_->Finish(std::move(done));
}

}  // namespace muster
