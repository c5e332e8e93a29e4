#ifndef LAUNCHER_OBSERVE_STATUS_LOG_LINES_H_
#define LAUNCHER_OBSERVE_STATUS_LOG_LINES_H_

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "launcher/observe/status/screen.h"
#include "proto/steering.pb.h"

namespace muster::remote_control {

struct LogSource {
  auto operator<=>(const LogSource&) const = default;

  uint32_t generation = 0;
  uint32_t rank = 0;
  bool is_stderr = false;
};

inline LogSource SourceOf(const proto::LogPiece& piece) {
  return {piece.generation(), piece.rank(), piece.is_stderr()};
}

// Makes one text of the pieces of many streams. Lines of different streams
// never mix, and a piece that comes twice shows once.
class LogLines {
 public:
  enum class Form { kPlain, kLabelled, kJson };

  struct Gaps {
    std::set<uint32_t> ranks;
    uint64_t bytes = 0;
  };

  LogLines(Form form, const Screen& screen) : form_(form), screen_(screen) {}

  // Holds back the end of a piece if it is no whole line.
  void Add(const proto::LogPiece& piece, const std::string& host,
           absl::Time now);
  // As Add, for the first piece of a stream, of which only the last `lines`
  // lines are wanted.
  void AddLast(size_t lines, proto::LogPiece piece, const std::string& host,
               absl::Time now);
  // Outputs the unfinished lines that have been held back since before `time`.
  void Release(absl::Time time);
  void Finish();

  std::string TakeText() { return std::exchange(text_, {}); }
  // The output that was skipped because the nodes no longer had it.
  Gaps TakeGaps() { return std::exchange(gaps_, {}); }

 private:
  struct Stream {
    std::string host;
    uint64_t size = 0;     // so far, with gaps
    uint64_t skipped = 0;  // just before the next text
    std::string held;
    absl::Time held_since;
  };

  void EmitHeld(const LogSource& source, Stream& stream);

  const Form form_;
  const Screen screen_;
  std::map<LogSource, Stream> streams_;
  std::set<LogSource> holding_;
  std::optional<LogSource> open_line_;
  std::string text_;
  Gaps gaps_;
};

}  // namespace muster::remote_control

#endif  // LAUNCHER_OBSERVE_STATUS_LOG_LINES_H_
