#ifndef LAUNCHER_CORE_MEETING_MEETING_ID_H_
#define LAUNCHER_CORE_MEETING_MEETING_ID_H_

#include <compare>
#include <cstdint>
#include <string>

namespace muster {

// A meeting is a barrier at which each rank may bring a value for all others,
// such as an NCCL id.
struct MeetingId {
  std::string name;
  uint64_t group = 0;
  uint64_t number = 0;  // counts the meetings of this name and group, from 1

  auto operator<=>(const MeetingId&) const = default;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_MEETING_MEETING_ID_H_
