#ifndef LAUNCHER_OBSERVE_STATUS_PRINTABLE_REPLY_H_
#define LAUNCHER_OBSERVE_STATUS_PRINTABLE_REPLY_H_

#include "proto/steering.pb.h"

namespace muster {

// Makes every string of a job's reply safe for a terminal, as Printable does.
// The workers' own output, in `logs`, stays as it is.
void MakePrintable(proto::SteeringReply& reply);

}  // namespace muster

#endif  // LAUNCHER_OBSERVE_STATUS_PRINTABLE_REPLY_H_
