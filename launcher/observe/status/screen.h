// Text that fits a terminal.
#ifndef LAUNCHER_OBSERVE_STATUS_SCREEN_H_
#define LAUNCHER_OBSERVE_STATUS_SCREEN_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace muster::remote_control {

enum class Colour {
  kNone = 0,
  kBold = 1,
  kRed = 31,
  kGreen = 32,
  kYellow = 33,
  kCyan = 36
};

struct Screen {
  static constexpr size_t kUnlimited = size_t{1} << 30;

  std::string Paint(const std::string& text, Colour colour) const;

  size_t columns = 80;
  size_t rows = 24;
  bool has_colour = false;
};

using Lines = std::vector<std::string>;

std::string JoinLines(const Lines& lines);

// The columns that UTF-8 text takes. It must hold no control characters.
size_t WidthOf(const std::string& text);

// Each of these three gives one line of at most `width` columns.

// "the start of the te..."
std::string Clip(const std::string& text, size_t width);
// "0-16,18-40 +9959". The numbers must ascend.
std::string ClipNumbers(const std::vector<uint32_t>& numbers, size_t width);
// "gpu[1-40]", or else "a3f9 +39"
std::string ClipHosts(std::vector<std::string> hosts, size_t width);

// Breaks at spaces, and clips the last line that is allowed.
Lines Wrap(std::string text, size_t width, size_t max_lines);

// "812K", "1.2G": powers of 1024.
std::string BriefBytes(uint64_t bytes);

struct Cell {
  std::string text;
  Colour colour = Colour::kNone;
  // Makes a shorter text where Clip would not do.
  std::function<std::string(size_t width)> clip;
};
using Row = std::vector<Cell>;

Row Headings(const std::vector<std::string>& titles);
Cell NumbersCell(std::vector<uint32_t> numbers);
Cell HostsCell(std::vector<std::string> hosts);

// Aligns rows of equal length. The widest columns shrink to fit the screen.
Lines LayOut(std::vector<Row> rows, const Screen& screen);

}  // namespace muster::remote_control

#endif  // LAUNCHER_OBSERVE_STATUS_SCREEN_H_
