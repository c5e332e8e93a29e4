#ifndef TESTS_DOUBLE_LAUNCH_H_
#define TESTS_DOUBLE_LAUNCH_H_

// Runs NCCL's operations. In each, a rank sends its part to every rank involved
// and waits for theirs, so every mismatch shows. Only a small send waits for
// nobody: it ends once its part is in a buffer.
//
// A communicator runs one launch at a time, and a device one collective at a
// time, in the order of issue. That makes opposite orders a deadlock every
// time. Sends and receives of different communicators run side by side.

#include <vector>

#include "tests/double/communicator.h"
#include "tests/double/memory.h"
#include "tests/double/message.h"
#include "tests/double/streams.h"

namespace muster::doubles {

// One call of a collective, send or recv, with its arguments checked.
struct Transfer {
  Communicator* comm = nullptr;
  Stream* stream = nullptr;
  Signature signature;
  int peer = 0;  // Of a send or recv.
  Span input;    // Empty if this rank gives or gets no data.
  Span output;

  bool Involves(int rank) const;
};

Lane LaneOf(Operation operation);

// Enqueues a group, whose transfers run at the same time. After an error it
// holds its streams until a communicator of it is aborted, then leaves poison.
void Launch(const std::vector<Transfer>& group);

// Handles the messages for `comm`, from when it has joined until it is freed.
void Serve(Communicator& comm);

}  // namespace muster::doubles

#endif  // TESTS_DOUBLE_LAUNCH_H_
