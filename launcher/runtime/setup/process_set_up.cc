#include "launcher/runtime/setup/process_set_up.h"

#include <csignal>

#include "launcher/base/event/logging.h"
#include "launcher/runtime/process/spawn.h"

namespace muster {

void SetUpProcess(const Environment& environment) {
  RaiseOpenFileLimit();
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);

  // glog has read its variables. Left alone, it would fill /tmp with files.
  const bool to_files = Lookup(environment, "GLOG_log_dir").has_value();
  if (!to_files && !FLAGS_logtostderr && !FLAGS_alsologtostderr &&
      FLAGS_v == 0) {
    FLAGS_minloglevel = google::GLOG_FATAL;
  }
  if (!to_files) FLAGS_logtostderr = true;
  google::InitGoogleLogging("muster");
}

}  // namespace muster
