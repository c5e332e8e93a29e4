#include "launcher/core/agent/blame.h"

#include <algorithm>
#include <csignal>

#include "absl/strings/str_cat.h"

namespace muster {

LastWords ReadLastWords(const Evidence& evidence, absl::Time now) {
  const auto recent = [&](absl::Time time) {
    return now - time <= kTracebackLifetime;
  };
  const Tail& tail = evidence.stderr_tail;
  LastWords words;
  if (recent(tail.raised_at())) {
    words = {.text = tail.Traceback(), .raised_at = tail.raised_at()};
  } else {
    words.text = tail.LastLines();
  }
  if (const auto& recorded = evidence.recorded) {
    words.text = ShortenTraceback(recorded->traceback);
    words.error_file = recorded->json;
    // Only as a fallback: a file's time is coarse, and on a shared disk it
    // comes from another machine's clock.
    if (!recent(words.raised_at))
      words.raised_at = std::min(now, now - recorded->age);
  }
  words.blames_peer = (evidence.recorded || recent(tail.last_output())) &&
                      BlamesPeer(words.text);
  return words;
}

void AddLastWords(const LastWords& words, proto::Failure& failure) {
  const bool both = !words.text.empty() && !failure.traceback().empty();
  failure.set_traceback(
      absl::StrCat(words.text, both ? "\n" : "", failure.traceback()));
  failure.set_error_file(words.error_file);
  // A SIGKILL comes from outside, so it is never the effect of a lost peer.
  if (words.blames_peer && failure.signal() != SIGKILL)
    failure.set_blames_peer(true);
}

}  // namespace muster
