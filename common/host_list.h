// Short ways to write many ranks or hosts.
#ifndef COMMON_HOST_LIST_H_
#define COMMON_HOST_LIST_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster {

// Orders runs of digits by their value, so that n2 comes before n10.
bool NaturalLess(const std::string& a, const std::string& b);

struct NumberRange {
  uint32_t first = 0;
  uint32_t last = 0;
};

// Reads "3-7", or "3" as 3-3. Nullopt for anything else, such as "7-3".
std::optional<NumberRange> ParseRange(absl::string_view text,
                                      char separator = '-');

// {7, 2, 3, 4} gives "2-4,7". Repeats are dropped.
std::string FoldNumbers(std::vector<uint32_t> numbers);

// The inverse of FoldNumbers. Skips what is not a range of possible ranks.
std::vector<uint32_t> ExpandNumbers(const std::string& folded);

// {"gpu40", "gpu17", "login"} gives "gpu[17,40],login", in Slurm's notation.
std::string FoldHosts(std::vector<std::string> hosts);

// As FoldNumbers and FoldHosts, for a text that must not grow with the job. One
// that would pass `max_bytes` ends early: "2-4,7, and 950 more".
inline constexpr size_t kBriefListBytes = 512;
std::string BriefNumbers(std::vector<uint32_t> numbers,
                         size_t max_bytes = kBriefListBytes);
std::string BriefHosts(std::vector<std::string> hosts,
                       size_t max_bytes = kBriefListBytes);

// The inverse of FoldHosts, which keeps order and repeats. Returns
// InvalidArgument for a bad list, or an empty one.
absl::StatusOr<std::vector<std::string>> ExpandHosts(const std::string& folded);

}  // namespace muster

#endif  // COMMON_HOST_LIST_H_
