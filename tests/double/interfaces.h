#ifndef TESTS_DOUBLE_INTERFACES_H_
#define TESTS_DOUBLE_INTERFACES_H_

#include <optional>
#include <string>
#include <vector>

namespace muster::doubles {

// The index of the interface that NCCL would pick, given NCCL_SOCKET_IFNAME.
// Needs no lock.
std::optional<size_t> ChooseInterface(const std::vector<std::string>& names,
                                      const std::string& ifname);

}  // namespace muster::doubles

#endif  // TESTS_DOUBLE_INTERFACES_H_
