// The agent's side of a warm start.
#ifndef LAUNCHER_RUNTIME_WARM_PRELOADER_H_
#define LAUNCHER_RUNTIME_WARM_PRELOADER_H_

#include <sys/types.h>

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/output/console.h"
#include "launcher/runtime/output/relay.h"
#include "launcher/runtime/process/keeper_client.h"
#include "proto/keeper.pb.h"

namespace muster {

// Has the keeper start the template, and passes its output and messages on to
// the user. Whatever goes wrong, workers still start, cold. Must live for as
// long as the loop runs.
class Preloader {
 public:
  Preloader(KeeperClient& keeper, Outputs& outputs, std::string host,
            std::function<void()> on_ready)
      : keeper_(keeper),
        outputs_(outputs),
        host_(std::move(host)),
        on_ready_(std::move(on_ready)) {}

  // The worker's command must begin with a Python and -u. The template's own
  // Python files go into `scratch`.
  void Start(Loop& loop, proto::KeeperRequest::Template start,
             const std::string& scratch, bool labels_output);

  // Call after a generation's last Spawn.
  void ForkWorkers();

  // The next generation does not wait for this import again.
  void OnHung() { hung_ = true; }

  // Whether the first import is over, or workers start cold.
  bool ready() const { return ready_; }
  // 0 unless the import is under way.
  pid_t importing_pid() const { return importing_pid_; }
  absl::Time last_output() const;

  // Passes on the rest of the output, once the keeper is gone.
  void Finish();

 private:
  absl::Status OpenRelays(Loop& loop, const std::string& prefix);
  void OnNews(const proto::KeeperEvent::TemplateNews& news);
  void SayWhyCold(const std::string& why);

  KeeperClient& keeper_;
  Outputs& outputs_;
  const std::string host_;
  const std::function<void()> on_ready_;
  std::vector<std::unique_ptr<Relay>> relays_;
  pid_t importing_pid_ = 0;
  bool ready_ = true;
  bool hung_ = false;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_WARM_PRELOADER_H_
