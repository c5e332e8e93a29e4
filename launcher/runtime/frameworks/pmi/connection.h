#ifndef LAUNCHER_RUNTIME_FRAMEWORKS_PMI_CONNECTION_H_
#define LAUNCHER_RUNTIME_FRAMEWORKS_PMI_CONNECTION_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/frameworks/mpi_connection.h"
#include "launcher/runtime/frameworks/pmi/service.h"

namespace muster {

// Serves PMI-1 on one socket.
class PmiConnection : public MpiConnection {
 public:
  struct Client {
    // Shared by the node's processes of one MPI job.
    std::shared_ptr<PmiService> service;
    uint32_t local_rank = 0;
    uint32_t rank = 0;
  };

  PmiConnection(Loop& loop, UniqueFd socket, Client client, Events events);

  void LeaveBarrier(const std::vector<absl::string_view>& data) override;
  void FailBarrier(const std::string& problem) override;
  void SkipBarrier() override;
  void Drain() override;
  bool in_session() const override {
    return client_.service->in_session(client_.local_rank);
  }
  const std::string& problem() const override { return problem_; }

 private:
  void Receive();
  void HandleLines();
  void OnLine(absl::string_view line);
  void Send(const std::string& reply);
  void HangUp(const std::string& problem);

  UniqueFd socket_;
  std::optional<FdWatch> watch_;
  const Client client_;
  Events events_;
  std::string input_;
  std::string problem_;  // once set, only an abort is handled
  bool aborted_ = false;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_FRAMEWORKS_PMI_CONNECTION_H_
