#ifndef LAUNCHER_SCHEDULERS_SSH_SSH_LINK_H_
#define LAUNCHER_SCHEDULERS_SSH_SSH_LINK_H_

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/framing.h"
#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/process/spawn.h"
#include "launcher/runtime/setup/installation.h"
#include "proto/front_end.pb.h"

namespace muster {

// The front end's ssh to one host. It feeds the NodeScript what that asks for,
// and then carries messages. ssh is killed when this process ends.
class SshLink {
 public:
  struct Hooks {
    std::function<void()> on_copying;
    std::function<void(const proto::FromRemoteNode&)> on_message;
    // The last call, with the end of what ssh or the script wrote to stderr.
    std::function<void(const std::string& error_text)> on_closed;
  };

  // The caller must have one thread. `files` must outlive the link.
  SshLink(Loop& loop, SpawnOptions ssh, std::string script,
          const std::vector<InstalledFile>& files, Hooks hooks);

  // Lets ssh log in. Its process waits for this, since none can be started
  // once there are threads.
  void Connect();

  // Dropped until the script is done, and after the link has closed.
  void Send(const proto::ToRemoteNode& message);

  // While paused, the node's output backs up.
  void SetPaused(bool paused);

  // Hangs up, and calls no more hooks.
  void Close();

 private:
  void Write();
  void Read();
  void ReadScriptLines();
  void ReadFrames();
  void ReadErrors();
  void OnEndOfOutput();
  void Watch();

  const std::vector<InstalledFile>& files_;
  Hooks hooks_;
  pid_t pid_ = 0;
  UniqueFd socket_;  // ssh's stdin and stdout
  UniqueFd errors_;
  std::optional<FdWatch> socket_watch_;
  std::optional<FdWatch> errors_watch_;
  Timer closing_timer_;

  std::string script_;
  std::string unsent_;
  const InstalledFile* copying_ = nullptr;
  size_t copied_ = 0;
  std::string script_output_;
  bool script_is_done_ = false;
  FrameReader frames_;
  std::string error_text_;
  bool paused_ = false;
};

}  // namespace muster

#endif  // LAUNCHER_SCHEDULERS_SSH_SSH_LINK_H_
