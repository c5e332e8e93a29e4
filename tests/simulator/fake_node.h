#ifndef TESTS_SIMULATOR_FAKE_NODE_H_
#define TESTS_SIMULATOR_FAKE_NODE_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "launcher/core/agent/agent.h"
#include "launcher/core/agent/master_link.h"
#include "proto/steering.pb.h"
#include "tests/simulator/fake_process.h"
#include "tests/simulator/fake_workers.h"

namespace muster::simulator {

// One `muster run`: the real agent, and the real link with the master that it
// may host, in a simulated shell.
class FakeNode : public FakeProcess,
                 private NetworkActions,
                 private NodeActions {
 public:
  struct Line {
    Micros at;
    std::string text;
  };

  FakeNode(World& world, int machine);

  void ToAgent(std::function<void(Agent&, absl::Time)> event);
  void SendSignal(int signal);
  // One of the user's commands.
  void Request(const proto::SteeringRequest& request);
  // The keeper lives on, and ends the workers.
  void Kill() override;
  void PowerOff() override;
  // Suspends or resumes the agent together with its keeper and workers.
  void SuspendWhole(bool suspended);
  void ResetStream();

  NodeId id() const { return settings_.hello.node_id(); }
  const AgentSettings& settings() const { return settings_; }
  bool kept_out() const { return alive() && unfit_; }
  std::optional<int> exit_status() const { return exit_status_; }
  FakeWorkers& workers() { return workers_; }
  uint64_t master_id() const { return master_id_; }
  bool hosts_its_master() const {
    return stream_ != nullptr && &stream_->server == this;
  }
  const std::vector<Line>& console() const { return console_; }
  const std::vector<proto::Verdict>& verdicts() const { return verdicts_; }

  // Whether this node opened the generation's store, and has not used it yet.
  bool TakeEmptyStore(const proto::Start& start);

 private:
  // FakeProcess
  absl::Time Tick(absl::Time now) override;
  void OnAccepted(LinkId link, const proto::AgentMessage& message,
                  absl::Time now) override {
    link_.OnAccepted(link, message, now);
  }
  void OnAcceptedClosed(LinkId link, absl::Time now) override {
    link_.OnAcceptedClosed(link, now);
  }
  // NetworkActions
  void Resolve(const proto::Address& address) override;
  void Connect(absl::Duration timeout) override;
  void ConnectLocally() override;
  void Send(const proto::AgentMessage& message) override;
  void HangUp() override;
  void CheckSecret() override;
  void SendOneShot(const proto::Address& address,
                   const proto::AgentMessage& message) override;
  absl::StatusOr<uint32_t> Listen(Port port) override;
  std::optional<PortHolder> FindPortHolder() override {
    return PortHolder{.is_muster = true};
  }
  void Send(LinkId link, const proto::MasterMessage& message) override {
    SendToClient(link, message);
  }
  void Close(LinkId link) override { CloseFromServer(link); }
  std::optional<EndpointMark> LoadMark() override;
  void SaveMark(const std::optional<EndpointMark>& mark) override;
  // NodeActions
  absl::StatusOr<StoreOffer> ResetStore(const proto::Prepare& prepare) override;
  uint32_t OpenLinkPort(uint64_t /*key*/) override { return 1; }
  void CloseLinkPort() override {}
  void MeasureLinks(const proto::LinkTest& test) override;
  void Say(const std::string& line) override;
  void Report(const proto::Verdict& verdict) override;
  void Exit(int status, const std::string& reason) override;

  void Later(Micros delay, std::function<void(absl::Time)> event);
  void Use(FakeProcess& server, const Connection& connection, absl::Time now);

  const AgentSettings settings_;
  FakeWorkers workers_;
  MasterLink link_;
  Agent agent_;

  proto::Address resolved_;
  Stream* stream_ = nullptr;
  uint64_t master_id_ = 0;
  uint32_t empty_store_ = 0;
  bool unfit_ = false;
  std::optional<int> exit_status_;
  std::vector<Line> console_;
  std::vector<proto::Verdict> verdicts_;
};

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_FAKE_NODE_H_
