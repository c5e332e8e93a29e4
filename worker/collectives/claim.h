// What a rank says that it is about to do, and whether a team's claims fit.
#ifndef WORKER_COLLECTIVES_CLAIM_H_
#define WORKER_COLLECTIVES_CLAIM_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "worker/core/team.h"

namespace muster::worker {

struct Claim {
  // The same on all ranks: "all-reduce (sum) of 4 float32 on the host".
  std::string text;
  // Why this rank cannot take part.
  std::string refusal;
  // Numbers of elements, by the peer's position.
  std::map<int, uint64_t> sends;
  std::map<int, uint64_t> receives;
};

// Wraps around to zero over the team if its claims fit, and hardly ever
// otherwise. So one small all-reduce can stand in for Compare.
uint64_t Fingerprint(const Claim& claim, const Team& team);

// Never empty.
std::string Serialize(const Claim& claim);

// Takes each position's serialized claim, and names the ranks that are at odds.
absl::Status Compare(const std::vector<std::string>& claims, const Team& team);

}  // namespace muster::worker

#endif  // WORKER_COLLECTIVES_CLAIM_H_
