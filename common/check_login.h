#ifndef COMMON_CHECK_LOGIN_H_
#define COMMON_CHECK_LOGIN_H_

namespace muster {

// Tells the workers of `muster check` their node's entry in the list of hosts,
// which may have a user, or be an alias of ssh's.
inline constexpr char kCheckLoginVariable[] = "MUSTER_CHECK_LOGIN";

}  // namespace muster

#endif  // COMMON_CHECK_LOGIN_H_
