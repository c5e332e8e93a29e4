// A link's figures, as a node sends them to the master.
#ifndef LAUNCHER_CORE_DIAGNOSIS_LINK_RESULTS_H_
#define LAUNCHER_CORE_DIAGNOSIS_LINK_RESULTS_H_

#include <cstdint>

#include "absl/time/time.h"
#include "common/links/figures.h"
#include "proto/control.pb.h"

namespace muster {

// For one measurement of one link, between two generations.
inline constexpr absl::Duration kLinkTimeLimit = absl::Seconds(2);

inline proto::LinkResults::Link ToMessage(uint32_t node_rank,
                                          const LinkFigures& figures) {
  proto::LinkResults::Link link;
  link.set_node_rank(node_rank);
  link.set_problem(figures.problem);
  link.set_latency_us(absl::ToInt64Microseconds(figures.latency));
  link.set_bytes_per_second_out(figures.bytes_per_second_out);
  link.set_bytes_per_second_in(figures.bytes_per_second_in);
  link.set_resent_out(figures.resent_out);
  link.set_resent_in(figures.resent_in);
  link.set_cpu_wait_out(figures.cpu_wait_out);
  link.set_cpu_wait_in(figures.cpu_wait_in);
  link.set_same_machine(figures.same_machine);
  return link;
}

inline LinkFigures FiguresOf(const proto::LinkResults::Link& link) {
  return {.problem = link.problem(),
          .latency = absl::Microseconds(link.latency_us()),
          .bytes_per_second_out = link.bytes_per_second_out(),
          .bytes_per_second_in = link.bytes_per_second_in(),
          .resent_out = link.resent_out(),
          .resent_in = link.resent_in(),
          .cpu_wait_out = link.cpu_wait_out(),
          .cpu_wait_in = link.cpu_wait_in(),
          .same_machine = link.same_machine()};
}

}  // namespace muster

#endif  // LAUNCHER_CORE_DIAGNOSIS_LINK_RESULTS_H_
