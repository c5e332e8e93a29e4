#include "launcher/observe/status/screen.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/host_list.h"

namespace muster::remote_control {
namespace {

constexpr size_t kGap = 2;

// Estimates a character's columns from its first UTF-8 byte. From U+3000 on,
// most characters are wide.
size_t CharacterWidth(unsigned char byte) {
  if (byte >> 6 == 2) return 0;
  return byte >= 0xe3 ? 2 : 1;
}

std::string OneLine(std::string text) {
  std::ranges::replace(text, '\n', ' ');
  std::ranges::replace(text, '\t', ' ');
  return text;
}

// Hosts tend to differ at the end of the first part of their names.
std::string ClipHost(const std::string& host, size_t width) {
  if (WidthOf(host) <= width) return OneLine(host);
  const std::string name = host.substr(0, host.find('.'));
  if (name.size() <= width || width < 8 || WidthOf(name) != name.size()) {
    return Clip(name, width);
  }
  const size_t head = (width - 3) / 3;
  return OneLine(name.substr(0, head) + "..." +
                 name.substr(name.size() - (width - 3 - head)));
}

std::vector<size_t> ColumnWidths(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], WidthOf(row[i].text));
    }
  }
  return widths;
}

}  // namespace

std::string Screen::Paint(const std::string& text, Colour colour) const {
  if (!has_colour || colour == Colour::kNone || text.empty()) return text;
  return absl::StrCat("\x1b[", static_cast<int>(colour), "m", text, "\x1b[0m");
}

std::string JoinLines(const Lines& lines) {
  std::string text;
  for (const std::string& line : lines) absl::StrAppend(&text, line, "\n");
  return text;
}

size_t WidthOf(const std::string& text) {
  size_t width = 0;
  for (const char byte : text) width += CharacterWidth(byte);
  return width;
}

std::string Clip(const std::string& text, size_t width) {
  if (WidthOf(text) <= width) return OneLine(text);
  const std::string dots(std::min<size_t>(width, 3), '.');
  size_t end = 0;
  for (size_t used = dots.size();
       (used += CharacterWidth(text[end])) <= width;) {
    ++end;
  }
  return OneLine(text.substr(0, end)) + dots;
}

std::string ClipNumbers(const std::vector<uint32_t>& numbers, size_t width) {
  std::string folded = FoldNumbers(numbers);
  if (folded.size() <= width) return folded;
  for (size_t end = folded.rfind(',', width); end != std::string::npos;
       end = folded.rfind(',', end - 1)) {
    const std::string shown = folded.substr(0, end);
    std::string text =
        absl::StrCat(shown, " +", numbers.size() - ExpandNumbers(shown).size());
    if (text.size() <= width) return text;
  }
  return Clip(numbers.size() == 1
                  ? folded
                  : absl::StrCat(numbers.front(), " +", numbers.size() - 1),
              width);
}

std::string ClipHosts(std::vector<std::string> hosts, size_t width) {
  const std::string folded = FoldHosts(hosts);
  if (WidthOf(folded) <= width) return OneLine(folded);
  std::ranges::sort(hosts, NaturalLess);
  hosts.erase(std::unique(hosts.begin(), hosts.end()), hosts.end());

  std::vector<std::string> names;
  names.reserve(hosts.size());
  for (const std::string& host : hosts) {
    names.push_back(host.substr(0, host.find('.')));
  }
  if (const std::string text = FoldHosts(names); WidthOf(text) <= width) {
    return OneLine(text);
  }
  const std::string rest =
      hosts.size() == 1 ? "" : absl::StrCat(" +", hosts.size() - 1);
  if (rest.size() >= width) return Clip(folded, width);
  return ClipHost(hosts.front(), width - rest.size()) + rest;
}

Lines Wrap(std::string text, size_t width, size_t max_lines) {
  Lines lines;
  while (WidthOf(text) > width && lines.size() + 1 < max_lines) {
    const size_t end = text.rfind(' ', width);
    if (end == std::string::npos) break;
    lines.push_back(Clip(text.substr(0, end), width));
    text.erase(0, end + 1);
  }
  lines.push_back(Clip(text, width));
  return lines;
}

std::string BriefBytes(uint64_t bytes) {
  auto amount = static_cast<double>(bytes);
  const char* unit = "BKMGTPE";
  for (; amount >= 999.5; ++unit) amount /= 1024;
  const int decimals = amount < 9.95 && *unit != 'B' ? 1 : 0;
  return absl::StrFormat("%.*f%c", decimals, amount, *unit);
}

Row Headings(const std::vector<std::string>& titles) {
  Row row;
  for (const std::string& title : titles) row.push_back({title, Colour::kBold});
  return row;
}

Cell NumbersCell(std::vector<uint32_t> numbers) {
  Cell cell{FoldNumbers(numbers)};
  cell.clip = [numbers = std::move(numbers)](size_t width) {
    return ClipNumbers(numbers, width);
  };
  return cell;
}

Cell HostsCell(std::vector<std::string> hosts) {
  Cell cell{FoldHosts(hosts)};
  cell.clip = [hosts = std::move(hosts)](size_t width) {
    return ClipHosts(hosts, width);
  };
  return cell;
}

Lines LayOut(std::vector<Row> rows, const Screen& screen) {
  if (rows.empty()) return {};
  std::vector<size_t> widths = ColumnWidths(rows);
  for (size_t& width : widths) width = std::min(width, screen.columns);
  const size_t gaps = kGap * (widths.size() - 1);
  while (std::accumulate(widths.begin(), widths.end(), gaps) > screen.columns) {
    size_t& widest = *std::ranges::max_element(widths);
    if (widest <= 1) break;
    --widest;
  }
  for (Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      Cell& cell = row[i];
      cell.text = cell.clip && WidthOf(cell.text) > widths[i]
                      ? cell.clip(widths[i])
                      : Clip(cell.text, widths[i]);
    }
  }

  widths = ColumnWidths(rows);
  Lines lines;
  for (const Row& row : rows) {
    std::string& line = lines.emplace_back();
    for (size_t i = 0; i < row.size(); ++i) {
      line += screen.Paint(row[i].text, row[i].colour);
      line.append(widths[i] - WidthOf(row[i].text) + kGap, ' ');
    }
    absl::StripTrailingAsciiWhitespace(&line);
  }
  return lines;
}

}  // namespace muster::remote_control
