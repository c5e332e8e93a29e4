#ifndef COMMON_LINKS_FIGURES_H_
#define COMMON_LINKS_FIGURES_H_

#include <string>

#include "absl/time/time.h"

namespace muster {

// What a node measured of its link to another. "Out" is away from it.
struct LinkFigures {
  // Empty if the link worked, else such as "no answer within 2s".
  std::string problem;
  // The shortest round trip, as the kernel timed it.
  absl::Duration latency;
  double bytes_per_second_out = 0;
  double bytes_per_second_in = 0;
  // The share of TCP segments that were lost and sent again, from 0 to 1.
  double resent_out = 0;
  double resent_in = 0;
  // The share of a transfer's time for which its ends waited for a CPU.
  double cpu_wait_out = 0;
  double cpu_wait_in = 0;
  // Whether both ends run on one kernel.
  bool same_machine = false;
};

}  // namespace muster

#endif  // COMMON_LINKS_FIGURES_H_
