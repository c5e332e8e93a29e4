#ifndef LAUNCHER_CORE_AGENT_TAIL_H_
#define LAUNCHER_CORE_AGENT_TAIL_H_

#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace muster {

// The end of a worker's stderr, and when it last printed a traceback.
class Tail {
 public:
  void Append(std::string_view bytes, absl::Time now);

  absl::Time raised_at() const { return raised_at_; }
  absl::Time last_output() const { return last_output_; }

  // The last traceback, and the end of what came after it. Both are printable.
  std::string Traceback() const;
  std::string LastLines() const;

 private:
  std::string text_;
  std::string traceback_;  // its start, and whatever followed
  absl::Time raised_at_ = absl::InfinitePast();
  absl::Time last_output_ = absl::InfinitePast();
};

// Cuts a traceback down to what a verdict has room for. Printable.
std::string ShortenTraceback(std::string_view traceback);

// Whether the end of a worker's stderr is a complaint that a peer has gone.
bool BlamesPeer(std::string_view last_words);

}  // namespace muster

#endif  // LAUNCHER_CORE_AGENT_TAIL_H_
