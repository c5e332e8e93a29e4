#ifndef TESTS_DOUBLE_BOOTSTRAP_H_
#define TESTS_DOUBLE_BOOTSTRAP_H_

// How ranks find each other. As in NCCL, an id is the address of a root in the
// minting process. Each rank checks in at every root; a root connects back to
// the ranks of its block with the roster, and quits. Then every rank connects
// to all below it.

#include <span>

#include "tests/double/communicator.h"
#include "worker/nccl/abi/nccl.h"

namespace muster::doubles {

nccl::Result MintId(nccl::UniqueId& id);

// Starts to connect `comm` to its peers. It later becomes `joined` or fails,
// or, if a rank never comes, neither.
void Join(Communicator& comm, std::span<const nccl::UniqueId> ids);

}  // namespace muster::doubles

#endif  // TESTS_DOUBLE_BOOTSTRAP_H_
