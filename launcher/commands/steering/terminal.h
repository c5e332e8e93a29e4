// This process's own output.
#ifndef LAUNCHER_COMMANDS_STEERING_TERMINAL_H_
#define LAUNCHER_COMMANDS_STEERING_TERMINAL_H_

#include <string>

#include "absl/status/status.h"
#include "launcher/observe/status/screen.h"

namespace muster::remote_control {

// Stdout as it is now. What is no terminal counts as 80 by 24, without colour.
Screen MeasureScreen();

// To stdout. Returns DataLoss if it cannot.
absl::Status Print(const std::string& text);

// Replaces what a terminal shows; elsewhere, prints after an empty line. It
// changes no mode of the terminal, so a signal leaves nothing to restore.
absl::Status Redraw(Lines lines);

// One of muster's own lines, to stderr.
void Say(const std::string& text);

}  // namespace muster::remote_control

#endif  // LAUNCHER_COMMANDS_STEERING_TERMINAL_H_
