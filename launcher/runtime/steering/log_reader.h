#ifndef LAUNCHER_RUNTIME_STEERING_LOG_READER_H_
#define LAUNCHER_RUNTIME_STEERING_LOG_READER_H_

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "common/rank_set.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/steering/watched_workers.h"
#include "proto/steering.pb.h"

namespace muster {

// Sends this node's output to one `muster logs`, no faster than that confirms
// it. A slow reader never slows a worker: it is told what it has missed.
class LogReader {
 public:
  using Send = std::function<void(proto::SteeringReply::Logs)>;

  LogReader(Loop& loop, const proto::SteeringRequest::Inquiry::Logs& request,
            RankSet ranks, Send send);

  // Adds a generation's streams, after what is left of earlier generations.
  void Add(const WatchedGeneration& generation);
  void Confirm(uint64_t bytes);
  // Call whenever a stream has grown.
  void Pump();
  // Sends further ahead of the confirmations, since the workers have ended and
  // the node may exit first.
  void Flush();

  bool follows() const { return follows_; }
  bool done() const { return done_; }

 private:
  struct Cursor {
    std::shared_ptr<const Backlog> backlog;
    proto::LogPiece name;  // without text
    uint64_t at = 0;
    uint64_t end = 0;
  };

  void Take(Cursor& cursor, uint64_t skipped, std::string text,
            proto::SteeringReply::Logs& logs);
  void ReadFromFile(Cursor& cursor);
  void OnFileRead(Cursor& cursor, std::string text);
  uint64_t Room() const;

  Loop& loop_;
  const bool follows_;
  const uint64_t window_;
  std::optional<uint64_t> last_bytes_;  // for the first generation only
  const RankSet ranks_;
  const Send send_;

  std::list<Cursor> cursors_;
  uint64_t sent_ = 0;
  uint64_t confirmed_ = 0;
  bool flushing_ = false;
  bool done_ = false;

  bool reading_ = false;
  int empty_reads_ = 0;
  Timer retry_timer_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_STEERING_LOG_READER_H_
