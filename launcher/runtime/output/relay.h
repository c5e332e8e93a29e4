#ifndef LAUNCHER_RUNTIME_OUTPUT_RELAY_H_
#define LAUNCHER_RUNTIME_OUTPUT_RELAY_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"
#include "launcher/core/agent/tail.h"
#include "launcher/runtime/output/backlog.h"
#include "launcher/runtime/output/console.h"
#include "launcher/runtime/output/writer.h"

namespace muster {

// Where one stream of one worker goes.
struct Route {
  bool plain() const { return console != nullptr && prefix.empty() && !file; }

  Console* console = nullptr;
  std::string prefix;
  std::shared_ptr<Destination> file;
  // Console lines that have one of the `filters` are copied there too.
  std::shared_ptr<Destination> filtered_file;
  std::vector<std::string> filters;
  std::shared_ptr<Backlog> backlog;
};

// Carries one stream from a worker along its route, in whole lines where it
// can. It stops reading while a destination is behind, which slows the worker.
class Relay {
 public:
  // The worker gets a terminal if the route leads straight to one, else a pipe.
  static absl::StatusOr<std::unique_ptr<Relay>> Open(Loop& loop, Route route,
                                                     Writer& files);

  Relay(Loop& loop, Route route, Writer& files, UniqueFd our_end,
        UniqueFd workers_end);

  UniqueFd TakeWorkersEnd() { return std::move(workers_end_); }
  int fd() const { return our_end_.get(); }

  // Reads all that the worker has written so far, however far behind the
  // destinations are. That is at most a pipe's capacity.
  void Drain();
  // Drains, and passes on an unfinished line too.
  void Finish();

  void CopyWindowSize() const;

  const Tail& tail() const { return tail_; }
  // Whether reading has stopped for a slow destination. The worker may then be
  // silent only because its writes block.
  bool paused() const { return paused_; }

 private:
  // Returns the number of bytes read.
  size_t ReadOnce();
  void Pass(std::string_view bytes);
  void Emit(std::string_view bytes);
  void Regulate();

  const Route route_;
  Writer& files_;
  UniqueFd our_end_;
  UniqueFd workers_end_;
  std::optional<FdWatch> watch_;
  Timer line_timer_;
  std::string open_line_;
  Tail tail_;
  bool paused_ = false;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_OUTPUT_RELAY_H_
