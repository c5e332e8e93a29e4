#include "launcher/commands/steering/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "common/environment.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"

namespace muster::remote_control {
namespace {

bool TakesControlCodes() {
  return isatty(STDOUT_FILENO) != 0 &&
         Lookup(CurrentEnvironment(), "TERM") != "dumb";
}

}  // namespace

Screen MeasureScreen() {
  Screen screen;
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 &&
      size.ws_row > 0) {
    screen = {.columns = size.ws_col, .rows = size.ws_row};
  }
  screen.has_colour =
      TakesControlCodes() && !Lookup(CurrentEnvironment(), "NO_COLOR");
  return screen;
}

absl::Status Print(const std::string& text) {
  if (WriteFully(STDOUT_FILENO, text) == text.size()) return absl::OkStatus();
  return absl::DataLossError("cannot write to stdout: " + ErrorText(errno) +
                             ".");
}

absl::Status Redraw(Lines lines) {
  static bool drawn = false;
  const bool is_first = !std::exchange(drawn, true);
  if (!TakesControlCodes()) {
    return Print((is_first ? "" : "\n") + JoinLines(lines));
  }
  const size_t rows = MeasureScreen().rows;
  lines.resize(std::min(lines.size(), rows - 1));
  // What the terminal showed before scrolls away, and so is not lost.
  std::string text(is_first ? rows - 1 : 0, '\n');
  text += "\x1b[H";
  // Erasing after a full line would take its last character.
  for (const std::string& line : lines) text += "\x1b[K" + line + "\n";
  return Print(text + "\x1b[J");
}

void Say(const std::string& text) {
  WriteFully(STDERR_FILENO,
             "muster: " + Printable(text) + (text.ends_with('\n') ? "" : "\n"));
}

}  // namespace muster::remote_control
