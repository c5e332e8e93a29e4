// Short ways to write many ranks or hosts.
#ifndef COMMON_HOST_LIST_H_
#define COMMON_HOST_LIST_H_

#include <cstdint>
#include <string>
#include <vector>

namespace muster {

// Orders runs of digits by their value, so that n2 comes before n10.
bool NaturalLess(const std::string& a, const std::string& b);

// {7, 2, 3, 4} gives "2-4,7". Repeats are dropped.
std::string FoldNumbers(std::vector<uint32_t> numbers);

// The inverse of FoldNumbers. Skips what is not a range of possible ranks.
std::vector<uint32_t> ExpandNumbers(const std::string& folded);

// {"gpu40", "gpu17", "login"} gives "gpu[17,40],login", in Slurm's notation.
std::string FoldHosts(std::vector<std::string> hosts);

// "gpu[17,40],login" gives "gpu17".
std::string FirstHost(const std::string& folded);

}  // namespace muster

#endif  // COMMON_HOST_LIST_H_
