// muster's own stdout and stderr, which all workers share.
#ifndef LAUNCHER_RUNTIME_OUTPUT_CONSOLE_H_
#define LAUNCHER_RUNTIME_OUTPUT_CONSOLE_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "launcher/base/event/loop.h"
#include "launcher/runtime/output/writer.h"

namespace muster {

// Puts prefixes before the lines of several sources, and keeps them apart.
class LinePrefixer {
 public:
  // What to write for `bytes` from `source`. If another source's line is open,
  // it is ended first, unless neither has a prefix: then no byte is added.
  // The result is `bytes` itself, or valid until the next call.
  std::string_view Format(const void* source, const std::string& prefix,
                          std::string_view bytes);
  // A newline, if a line is open.
  std::string EndOpenLine();

 private:
  const void* open_line_ = nullptr;
  bool open_line_has_prefix_ = false;
  bool after_return_ = false;
  std::string text_;
};

class Console {
 public:
  Console(Loop& loop, int fd, std::string name,
          std::function<void(const std::string&)> on_loss);

  void Write(const void* source, const std::string& prefix,
             std::string_view bytes);
  // Starts on a line of its own, and goes out in one piece.
  void WriteWhole(const std::string& lines);

  // If the console is a file, checks that all was stored, as Writer::Close
  // does.
  void Check();

  int fd() const { return fd_; }
  bool is_terminal() const { return is_terminal_; }
  Writer& writer() { return writer_; }

 private:
  const int fd_;
  const bool is_terminal_;
  std::shared_ptr<Destination> destination_;
  Writer writer_;
  LinePrefixer lines_;
};

// Everywhere that output goes. Must live for as long as the loop runs.
class Outputs {
 public:
  explicit Outputs(Loop& loop);

  // The same object as err() if stdout and stderr lead to the same place.
  Console& out() { return separate_out_ ? *separate_out_ : err_; }
  Console& err() { return err_; }
  Writer& files() { return files_; }

  // Prints "muster: " and the text, which may have several lines.
  void Say(const std::string& text);

  // Calls back when all is written or given up. A later call of either
  // replaces an earlier one that still waits.
  void Drain(std::function<void()> done);
  // The same, and any loss has then been reported.
  void Flush(std::function<void()> done);

  // For after a stop signal: Drain and Flush wait for a reader only while it
  // makes progress.
  void GiveUpOnStall();
  // For a second Ctrl-C: they wait a second at most, whatever the progress. Not
  // less, since a healthy file that is busy at this moment must lose nothing.
  void GiveUpSoon();
  // While `has_front_end` is true, the console does not count as stalled. Only
  // the front end sees the reader's progress, which ssh's buffers hide.
  void LeaveStallsTo(std::function<bool()> has_front_end) {
    has_front_end_ = std::move(has_front_end);
  }

  // For output that did not pass through here.
  void NoteFailure() { failed_ = true; }
  // After Flush: `status`, but 74 in place of 0 if output could not be stored.
  int ExitStatus(int status);

 private:
  struct OwnMessage {
    uint64_t end = 0;  // among the bytes given to stderr's writer
    std::string text;
  };

  std::function<void(const std::string&)> LossReporter();
  std::vector<Writer*> writers();
  void CheckDrained();
  void CheckStalls();
  void ReportLoss();

  Console err_;
  std::optional<Console> separate_out_;
  Writer files_;
  std::deque<OwnMessage> own_messages_;  // the latest
  std::function<void()> on_drained_;
  std::function<bool()> has_front_end_;
  Timer stall_timer_;
  bool gives_up_on_stall_ = false;
  std::optional<int> checks_left_;  // of this wait, after GiveUpSoon
  bool failed_ = false;
  bool loss_reported_ = false;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_OUTPUT_CONSOLE_H_
