// The keeper's side of a warm start. launcher/runtime/warm/python has the
// other.
#ifndef LAUNCHER_RUNTIME_PROCESS_TEMPLATE_PROCESS_H_
#define LAUNCHER_RUNTIME_PROCESS_TEMPLATE_PROCESS_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/environment.h"
#include "common/unique_fd.h"
#include "launcher/base/event/channel.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/process/process_tree.h"
#include "launcher/runtime/process/spawn.h"
#include "proto/keeper.pb.h"

namespace muster {

// A Python that has imported some modules, and on request forks idle copies of
// itself, called blanks. A blank is a child of ours with a session of its own.
// It runs nothing of the user's until it is told which worker to become, and
// ends if its socket closes first. So a worker exists only once the keeper
// knows its pid. Nothing here blocks. Must live for as long as the loop runs.
class TemplateProcess {
 public:
  using OnNews = std::function<void(const proto::KeeperEvent::TemplateNews&)>;

  // `worker` is what all workers have in common.
  TemplateProcess(Loop& loop, ProcessTree& family,
                  const proto::KeeperRequest::Template& request,
                  SpawnOptions worker, std::function<void()> on_forked,
                  OnNews on_news);

  // Calls `on_forked` when there are that many blanks, or will be none.
  void Fork(size_t count);
  void CancelForks();

  // For `on_forked`. Returns 0 if the worker has to start cold.
  pid_t MakeWorker(const SpawnOptions& options);

  // Each kills the template. The first also tells the user, and lets the
  // workers that wait start cold.
  void GiveUp(const std::string& why);
  void End();

 private:
  enum class State : uint8_t {
    kImporting,
    kIdle,
    kForking,
    kForkingInVain,  // a sweep may have signalled these blanks
    kGone,
  };

  struct Blank {
    pid_t pid = 0;
    UniqueFd socket;
  };

  void Start(const proto::KeeperRequest::Template& request,
             SpawnOptions options);
  void OnMessage(const std::string& bytes);
  void OnExit(const proto::KeeperEvent::Exited& exit);
  void OnOverdue();
  void Remind();
  void Advance();
  void Deliver();
  std::vector<std::string> Changes(const Environment& wanted) const;
  void Tell(const std::string& remark, const std::string& why_cold = "");

  Loop& loop_;
  ProcessTree& tree_;
  const std::function<void()> on_forked_;
  const OnNews on_news_;
  const std::string modules_;  // for messages
  const absl::Duration timeout_;
  Timer deadline_;
  Timer reminder_;

  State state_ = State::kImporting;
  pid_t pid_ = 0;
  pid_t importer_ = 0;  // the template, or a child of it
  Environment environment_;
  std::vector<std::string> settings_;  // the template's first message
  std::optional<Channel> channel_;
  // Which module read each variable during the import.
  std::map<std::string, std::string> readers_;
  size_t wanted_ = 0;
  std::deque<Blank> blanks_;
  std::map<pid_t, Channel> orders_;  // until they have been read
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_PROCESS_TEMPLATE_PROCESS_H_
