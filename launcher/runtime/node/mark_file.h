#ifndef LAUNCHER_RUNTIME_NODE_MARK_FILE_H_
#define LAUNCHER_RUNTIME_NODE_MARK_FILE_H_

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "launcher/base/event/loop.h"
#include "launcher/core/endpoint_mark.h"
#include "launcher/runtime/node/options.h"

namespace muster {

// An endpoint's mark, in $XDG_STATE_HOME/muster/endpoints. A node that cannot
// read or write there does without. Must live for as long as the loop runs.
class MarkFile {
 public:
  // `warn` is called once if a mark cannot be saved.
  MarkFile(Loop& loop, const NodeOptions& options,
           std::function<void(const std::string&)> warn);

  // As NetworkActions::LoadMark.
  std::optional<EndpointMark> Load() const;
  // Works on another thread, since a home on NFS may hang. Removes the file if
  // there is no mark.
  void Save(const std::optional<EndpointMark>& mark);
  // Calls back once all is saved, or after a second.
  void Flush(std::function<void()> done);

 private:
  void SaveNext();

  Loop& loop_;
  std::function<void(const std::string&)> warn_;
  std::filesystem::path path_;          // empty if there is no home
  std::optional<std::string> pending_;  // empty text removes the file
  std::string saved_;
  bool saving_ = false;
  std::function<void()> on_flushed_;
  Timer flush_timer_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_MARK_FILE_H_
