#include "common/host_list.h"

#include <algorithm>
#include <functional>
#include <map>
#include <span>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/bootstrap.h"

namespace muster {
namespace {

constexpr char kDigits[] = "0123456789";
constexpr size_t kMaxHosts = 1 << 20;

// Takes the digits off the front of `text`; returns them without leading zeros.
std::string_view TakeNumber(std::string_view& text) {
  std::string_view digits(text.begin(),
                          std::ranges::find_if_not(text, absl::ascii_isdigit));
  text.remove_prefix(digits.size());
  digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
  return digits;
}

// The number after `digits`, padded to the same width.
std::string Successor(const std::string& digits) {
  return absl::StrFormat("%0*d", digits.size(), std::stoll(digits) + 1);
}

// `numbers` are in order and keep their padding.
std::string FoldRuns(const std::vector<std::string>& numbers) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() &&
           numbers[last + 1] == Successor(numbers[last])) {
      ++last;
    }
    runs.push_back(first == last
                       ? numbers[first]
                       : absl::StrCat(numbers[first], "-", numbers[last]));
  }
  return absl::StrJoin(runs, ",");
}

// "08-10,3" gives 08, 09, 10 and 3. Empty if it is malformed or too long.
std::vector<std::string> ExpandRanges(const std::string& ranges) {
  std::vector<std::string> numbers;
  for (const absl::string_view run : absl::StrSplit(ranges, ',')) {
    const std::optional<NumberRange> range = ParseRange(run);
    if (!range || numbers.size() + (range->last - range->first) >= kMaxHosts) {
      return {};
    }
    const size_t width = std::min(run.find('-'), run.size());
    for (uint64_t n = range->first; n <= range->last; ++n) {
      numbers.push_back(absl::StrFormat("%0*d", width, n));
    }
  }
  return numbers;
}

std::string FoldSortedNumbers(std::span<const uint32_t> numbers) {
  std::string text;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() &&
           numbers[last + 1] == numbers[last] + 1) {
      ++last;
    }
    absl::StrAppend(&text, first == 0 ? "" : ",", numbers[first]);
    if (last > first) absl::StrAppend(&text, "-", numbers[last]);
  }
  return text;
}

std::string FoldSortedHosts(std::span<const std::string> hosts) {
  // Hosts that differ only in their last number share a pattern.
  using Pattern = std::pair<std::string, std::string>;
  std::vector<Pattern> order;
  std::map<Pattern, std::vector<std::string>> numbers;
  for (const std::string& host : hosts) {
    const size_t end = host.find_last_of(kDigits) + 1;
    const size_t begin =
        end == 0 ? 0 : host.find_last_not_of(kDigits, end - 1) + 1;
    // ExpandHosts reads numbers of 32 bits.
    if (end == 0 || end - begin > 9) {
      order.emplace_back(host, "\n");
      continue;
    }
    const Pattern pattern(host.substr(0, begin), host.substr(end));
    if (!numbers.contains(pattern)) order.push_back(pattern);
    numbers[pattern].push_back(host.substr(begin, end - begin));
  }

  return absl::StrJoin(order, ",", [&](std::string* out, const Pattern& p) {
    const std::vector<std::string>& found = numbers[p];
    if (found.empty()) {
      out->append(p.first);
    } else if (found.size() == 1) {
      absl::StrAppend(out, p.first, found[0], p.second);
    } else {
      absl::StrAppend(out, p.first, "[", FoldRuns(found), "]", p.second);
    }
  });
}

template <typename Item, typename Less>
void SortUniquely(std::vector<Item>& items, Less less) {
  if (!std::ranges::is_sorted(items, less)) std::ranges::sort(items, less);
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

template <typename Item>
std::string FoldBriefly(const std::vector<Item>& items, size_t max_bytes,
                        std::string (*fold)(std::span<const Item>)) {
  std::span<const Item> shown = items;
  std::string text = fold(shown);
  while (text.size() > max_bytes && shown.size() > 1) {
    shown = shown.first(shown.size() / 2);
    text = fold(shown);
  }
  if (shown.size() == items.size()) return text;
  return absl::StrCat(text, ", and ", items.size() - shown.size(), " more");
}

}  // namespace

bool NaturalLess(const std::string& a, const std::string& b) {
  std::string_view left = a;
  std::string_view right = b;
  while (!left.empty() && !right.empty()) {
    if (absl::ascii_isdigit(left[0]) && absl::ascii_isdigit(right[0])) {
      const std::string_view x = TakeNumber(left);
      const std::string_view y = TakeNumber(right);
      if (x != y) return std::pair(x.size(), x) < std::pair(y.size(), y);
    } else if (left[0] != right[0]) {
      return left[0] < right[0];
    } else {
      left.remove_prefix(1);
      right.remove_prefix(1);
    }
  }
  return left.empty() && right.empty() ? a < b : left.empty();
}

std::optional<NumberRange> ParseRange(absl::string_view text, char separator) {
  const std::vector<absl::string_view> ends = absl::StrSplit(text, separator);
  NumberRange range;
  if (ends.empty() || ends.size() > 2 ||
      !absl::SimpleAtoi(ends.front(), &range.first) ||
      !absl::SimpleAtoi(ends.back(), &range.last) || range.first > range.last) {
    return std::nullopt;
  }
  return range;
}

std::string FoldNumbers(std::vector<uint32_t> numbers) {
  SortUniquely(numbers, std::less());
  return FoldSortedNumbers(numbers);
}

std::string BriefNumbers(std::vector<uint32_t> numbers, size_t max_bytes) {
  SortUniquely(numbers, std::less());
  return FoldBriefly(numbers, max_bytes, FoldSortedNumbers);
}

std::vector<uint32_t> ExpandNumbers(const std::string& folded) {
  std::vector<uint32_t> numbers;
  for (const absl::string_view run : absl::StrSplit(folded, ',')) {
    const std::optional<NumberRange> range = ParseRange(run);
    if (!range || range->last >= kMaxWorldSize ||
        (!numbers.empty() && range->first <= numbers.back())) {
      continue;
    }
    for (uint32_t n = range->first; n <= range->last; ++n) {
      numbers.push_back(n);
    }
  }
  return numbers;
}

std::string FoldHosts(std::vector<std::string> hosts) {
  SortUniquely(hosts, NaturalLess);
  return FoldSortedHosts(hosts);
}

std::string BriefHosts(std::vector<std::string> hosts, size_t max_bytes) {
  SortUniquely(hosts, NaturalLess);
  return FoldBriefly(hosts, max_bytes, FoldSortedHosts);
}

absl::StatusOr<std::vector<std::string>> ExpandHosts(
    const std::string& folded) {
  const auto invalid = [&] {
    return absl::InvalidArgumentError(absl::StrFormat(
        "'%s' is not a list of 1 to %d hosts, such as a,gpu[08-11,40].", folded,
        kMaxHosts));
  };
  std::vector<std::string> hosts;
  std::vector<std::string> begun = {""};
  const std::string text = folded + ",";
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == ',' || absl::ascii_isspace(text[at])) {
      if (!begun[0].empty())
        hosts.insert(hosts.end(), begun.begin(), begun.end());
      begun = {""};
    } else if (text[at] == '[') {
      const size_t end = text.find(']', at);
      if (end == std::string::npos) return invalid();
      const auto numbers = ExpandRanges(text.substr(at + 1, end - at - 1));
      if (numbers.empty() ||
          hosts.size() + begun.size() * numbers.size() > kMaxHosts) {
        return invalid();
      }
      for (const std::string& start : std::exchange(begun, {})) {
        for (const std::string& number : numbers)
          begun.push_back(start + number);
      }
      at = end;
    } else if (text[at] == ']') {
      return invalid();
    } else {
      for (std::string& start : begun) start += text[at];
    }
  }
  if (hosts.empty()) return invalid();
  return hosts;
}

}  // namespace muster
