#ifndef LAUNCHER_RUNTIME_PROBE_CALL_SOCKET_H_
#define LAUNCHER_RUNTIME_PROBE_CALL_SOCKET_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launcher/base/event/loop.h"
#include "launcher/core/diagnosis/call_sample.h"
#include "launcher/runtime/net/listener.h"

namespace muster {

// Where one generation's workers send the reports of call_report.h: an abstract
// Unix socket, open to our user only.
class CallSocket {
 public:
  using OnSample = std::function<void(uint32_t local_rank, CallSample)>;
  using Stacks = std::map<uint32_t, std::string>;  // by local rank

  // `agent_socket` is the name that the workers know.
  CallSocket(Loop& loop, const std::string& agent_socket, uint32_t workers,
             OnSample on_sample);
  CallSocket(const CallSocket&) = delete;
  CallSocket& operator=(const CallSocket&) = delete;
  // Answers the requests for stacks that are still open.
  ~CallSocket();

  // Whether any worker has reported a collective.
  bool was_used() const { return was_used_; }
  // Delivers the reports that have been sent so far.
  void Drain();

  void AskForCalls();
  // Calls back once, later, with those that a probe has given within a second.
  void AskForStacks(const std::set<uint32_t>& local_ranks,
                    std::function<void(Stacks)> done);

 private:
  struct Session {
    UniqueFd socket;
    std::optional<FdWatch> watch;
    std::string unread;
    // Known from its first report.
    std::optional<std::pair<uint32_t, CallSample::Source>> speaker;
  };
  struct StackRequest {
    std::set<uint32_t> awaited;
    Stacks stacks;
    std::function<void(Stacks)> done;
  };

  void Accept(UniqueFd connection);
  void Read(uint64_t id);
  // Returns whether the session goes on.
  bool OnLine(Session& session, std::string_view line);
  void FinishStackRequests(bool all);

  Loop& loop_;
  const uint32_t workers_;
  OnSample on_sample_;
  std::optional<Listener> listener_;
  std::map<uint64_t, Session> sessions_;
  uint64_t last_session_ = 0;
  bool was_used_ = false;
  std::vector<StackRequest> stack_requests_;
  Timer stack_deadline_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_PROBE_CALL_SOCKET_H_
