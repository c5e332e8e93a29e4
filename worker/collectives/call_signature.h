// Describes the call that a rank is about to make, so that a group can check
// that all its ranks make the same one.
#ifndef WORKER_COLLECTIVES_CALL_SIGNATURE_H_
#define WORKER_COLLECTIVES_CALL_SIGNATURE_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "worker/core/group_members.h"

namespace muster::worker {

struct CallSignature {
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
uint64_t Fingerprint(const CallSignature& signature,
                     const GroupMembers& members);

// Never empty.
std::string Serialize(const CallSignature& signature);

// Takes the serialized signature of each position. The error names the ranks
// that disagree.
absl::Status Compare(const std::vector<std::string>& signatures,
                     const GroupMembers& members);

}  // namespace muster::worker

#endif  // WORKER_COLLECTIVES_CALL_SIGNATURE_H_
