// Describes the call that a rank is about to make, so that a group can check
// that all its ranks make the same one.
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
  // Why this rank cannot take part, such as a bad argument. Usually empty.
  std::string refusal;
  // Numbers of elements, by the peer's position.
  std::map<int, uint64_t> sends;
  std::map<int, uint64_t> receives;
};

// The members' fingerprints sum to zero (modulo 2^64) if their signatures
// match, and hardly ever otherwise. So one small all-reduce can replace
// Compare.
uint64_t Fingerprint(const Claim& claim, const Team& team);

// Never empty.
std::string Serialize(const Claim& claim);

// Takes the serialized signature of each position. The error names the ranks
// that disagree.
absl::Status Compare(const std::vector<std::string>& claims, const Team& team);

}  // namespace muster::worker

#endif  // WORKER_COLLECTIVES_CLAIM_H_
