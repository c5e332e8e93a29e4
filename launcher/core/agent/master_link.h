// Connects the agent to a master, and decides whether this node runs one: at
// the endpoint, or under --failover as a standby. Pure, like both of them.
#ifndef LAUNCHER_CORE_AGENT_MASTER_LINK_H_
#define LAUNCHER_CORE_AGENT_MASTER_LINK_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "launcher/core/agent/actions.h"
#include "launcher/core/agent/agent.h"
#include "launcher/core/agent/settings.h"
#include "launcher/core/alarm.h"
#include "launcher/core/endpoint_mark.h"
#include "launcher/core/master/master.h"
#include "proto/control.pb.h"

namespace muster {

// None of these may call back into the link before it returns.
class NetworkActions {
 public:
  enum class Port { kEndpoint, kStandby };

  struct PortHolder {
    std::string description;  // "python3 (pid 4711)"
    bool is_muster = false;
  };

  virtual ~NetworkActions() = default;

  // Answered by OnResolved or OnDialFailed.
  virtual void Resolve(const proto::Address& address) = 0;
  // To what was last resolved. Answered by OnConnected or OnDialFailed.
  virtual void Connect(absl::Duration timeout) = 0;
  // To this node's own master, in place of any dial under way. Answered by
  // OnConnected.
  virtual void ConnectLocally() = 0;
  // These two are as in LinkActions.
  virtual void Send(const proto::AgentMessage& message) = 0;
  virtual void HangUp() = 0;
  // Asks the master that was last dialled which secret it has. Answered by
  // OnSecretChecked.
  virtual void CheckSecret() = 0;
  // Sends one message on a stream of its own, if anything listens there. A
  // refusal comes back through OnOneShotRefused. A `rival` message is not sent
  // to an address of this machine.
  virtual void SendOneShot(const proto::Address& address,
                           const proto::AgentMessage& message) = 0;

  // For this node's master. Returns the port's number, or AlreadyExists if it
  // is taken.
  virtual absl::StatusOr<uint32_t> Listen(Port port) = 0;
  // Who listens on the endpoint's port here, if that can be seen. It is slow.
  virtual std::optional<PortHolder> FindPortHolder() = 0;
  // These two are as in Master::Actions.
  virtual void Send(LinkId link, const proto::MasterMessage& message) = 0;
  virtual void Close(LinkId link) = 0;

  // Returns the endpoint's mark, with its lease less the time since it was
  // saved.
  virtual std::optional<EndpointMark> LoadMark() = 0;
  // Removes the mark if there is none to save.
  virtual void SaveMark(const std::optional<EndpointMark>& mark) = 0;
};

class MasterLink : public LinkActions, private Master::Actions {
 public:
  struct Settings {
    Hosting hosting = Hosting::kIfLocal;
    // A job of one node with no port given runs alone if another has the port.
    bool may_stand_alone = false;
    // The link fills in what follows from the agent's settings and the mark.
    MasterIdentity identity;
  };

  // `agent` gives the agent that is to have an event. Keeps the references.
  MasterLink(const AgentSettings& node, Settings settings,
             NetworkActions& network, std::function<Agent&()> agent,
             absl::Time now);

  // From the agent.
  void Dial(const proto::Address& address, absl::Duration timeout) override;
  void Send(const proto::AgentMessage& message) override;
  void HangUp() override { network_.HangUp(); }
  void Follow(const std::optional<Leader>& leader) override;

  // From the agent's stream. `is_local` says that the address is this
  // machine's.
  void OnResolved(bool is_local, absl::Time now);
  void OnConnected(Connection connection, absl::Time now);
  void OnDialFailed(const DialFailure& failure, absl::Time now);
  void OnMessage(const proto::MasterMessage& message, absl::Time now);
  void OnClosed(absl::Time now);
  // `mismatch` is for the user, and empty if the secrets agree.
  void OnSecretChecked(const std::string& mismatch);
  void OnOneShotRefused(const std::string& reason);

  // From the streams that other nodes, or this one, have opened to its master.
  void OnAccepted(LinkId link, const proto::AgentMessage& message,
                  absl::Time now);
  void OnAcceptedClosed(LinkId link, absl::Time now);
  bool master_has_closed() const { return master_ && master_->closed(); }

  // Call when next_tick() has come, which any event or action can bring nearer.
  void Tick(absl::Time now);
  absl::Time next_tick() const;

  // The agent has exited. The process may end once finished().
  void Finish(absl::Time now);
  // Whether the other nodes have heard how the job ended, or had their chance.
  bool finished() const { return finished_; }

 private:
  // Master::Actions
  void Send(LinkId link, const proto::MasterMessage& message) override {
    network_.Send(link, message);
  }
  void Close(LinkId link) override { network_.Close(link); }
  void InviteEndpoint(const proto::Invite& invite) override;
  void Invited(const proto::Invite& invite) override;

  // Returns whether the dial needs to go no further.
  bool TryToHost();
  bool MayHost() const { return may_host_ || is_replacement_; }
  void OnPrepare(const proto::Prepare& prepare);
  void Host(uint32_t port);
  void StartMaster(NetworkActions::Port kind, uint32_t port);
  // Returns whether this job does without the endpoint from now on.
  bool StandAlone();
  void Fail(std::string reason);

  void CheckPortHolder(absl::Time now);
  void LookForRival(absl::Time now);
  void TakeFreedEndpoint(absl::Time now);
  void KeepMark(absl::Time now);

  const proto::Hello& self_;
  const proto::Address& endpoint_;
  Settings settings_;
  NetworkActions& network_;
  std::function<Agent&()> agent_;
  Alarm alarm_;
  absl::Time now_;  // of the latest event or tick

  std::optional<Master> master_;
  uint32_t master_port_ = 0;
  std::string own_address_;  // of the latest connection
  bool holds_endpoint_ = false;
  // Once this node has taken part in a round, or met a standing master, a free
  // endpoint means that the master is gone.
  bool may_host_;
  bool is_replacement_ = false;  // and so may host all the same
  bool took_part_ = false;
  bool endpoint_is_local_ = false;

  // Of the latest dial.
  bool dials_endpoint_ = false;
  absl::Duration dial_timeout_;
  // Until a master has answered, a stream that closes may mean that its secret
  // differs from ours.
  bool ever_heard_ = false;
  bool checking_secret_ = false;

  bool port_is_taken_ = false;  // when this node would have hosted
  bool awaits_port_holder_ = false;
  Stopwatch port_holder_silent_;
  bool port_holder_checked_ = false;
  Stopwatch rival_check_;
  absl::Duration rival_interval_ = absl::Milliseconds(250);
  absl::Time next_listen_ = absl::InfinitePast();

  std::optional<Leader> leader_;
  proto::Quorum quorum_;  // as last heard

  std::optional<EndpointMark> mark_;  // as last saved
  absl::Time next_save_ = absl::InfinitePast();
  bool job_is_over_ = false;

  std::string failure_;                 // that the agent has yet to be told
  std::optional<absl::Time> leave_by_;  // once the agent has exited
  bool finished_ = false;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_AGENT_MASTER_LINK_H_
