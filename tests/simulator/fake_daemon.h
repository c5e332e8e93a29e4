#ifndef TESTS_SIMULATOR_FAKE_DAEMON_H_
#define TESTS_SIMULATOR_FAKE_DAEMON_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "launcher/core/daemon/standing_master.h"
#include "tests/simulator/fake_process.h"

namespace muster::simulator {

// One run of `muster master`: the real standing master, with a disk that takes
// its time and outlasts the process.
class FakeDaemon : public FakeProcess, private StandingMaster::Actions {
 public:
  using Disk = std::map<uint64_t,
                        std::map<std::pair<Record::Kind, std::string>, Record>>;

  FakeDaemon(World& world, int machine);

 private:
  absl::Time Tick(absl::Time now) override;
  void OnAccepted(LinkId link, const proto::AgentMessage& message,
                  absl::Time now) override {
    master_.OnMessage(link, message, now);
  }
  void OnAcceptedClosed(LinkId link, absl::Time now) override {
    master_.OnClosed(link, now);
  }

  void Send(LinkId link, const proto::MasterMessage& message) override {
    SendToClient(link, message);
  }
  void Close(LinkId link) override { CloseFromServer(link); }
  void Save(Change change) override { unsaved_.push_back(std::move(change)); }
  absl::Status CheckRoom(const JobStorage::Demand& /*demand*/) override {
    return absl::OkStatus();
  }
  uint64_t NewId() override;
  void Say(const std::string& line) override;

  void BeginSaving();

  StandingMaster master_;
  std::vector<Change> unsaved_;
  bool saving_ = false;
};

}  // namespace muster::simulator

#endif  // TESTS_SIMULATOR_FAKE_DAEMON_H_
