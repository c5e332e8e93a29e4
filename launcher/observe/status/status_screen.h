#ifndef LAUNCHER_OBSERVE_STATUS_STATUS_SCREEN_H_
#define LAUNCHER_OBSERVE_STATUS_STATUS_SCREEN_H_

#include "launcher/observe/status/job_status.h"
#include "launcher/observe/status/screen.h"

namespace muster::remote_control {

// Fits the screen, with a line left for the prompt, if it has 24 rows or more.
Lines StatusScreen(const JobStatus& status, const Screen& screen);

// With a row for each rank and node, and whole verdicts. Ignores the size of
// `screen`, and uses only its colour setting.
Lines FullStatus(const JobStatus& status, Screen screen);

Colour ColourOf(proto::JobView::State state);

}  // namespace muster::remote_control

#endif  // LAUNCHER_OBSERVE_STATUS_STATUS_SCREEN_H_
