#ifndef WORKER_CALL_REPORT_H_
#define WORKER_CALL_REPORT_H_

#include <string>
#include <utility>

#include "worker/call_log.h"
#include "worker/core/deadline.h"

namespace muster::worker {

// Turns a rank's summaries into the lines of JSON that its agent reads.
class CallReportWriter {
 public:
  explicit CallReportWriter(std::string ticket) : ticket_(std::move(ticket)) {}

  // Call it every second or so. A longer gap means that the process was
  // suspended, and adds no more than 2 seconds to the time without a change.
  std::string Line(const CallLog::Summary& summary, Clock::time_point now);

 private:
  double SecondsStill(Clock::time_point changed, Clock::time_point now);

  const std::string ticket_;
  Clock::time_point changed_;
  Clock::time_point counted_to_;
  Clock::duration still_{};
};

}  // namespace muster::worker

#endif  // WORKER_CALL_REPORT_H_
