// Debian's gRPC is built with its debugging checks. One of them searches a list
// of all operations under way whenever one ends, and every node has a read
// under way, so a job's cost would grow with the square of its size. Each
// kind of completion queue has the list, and several queues with a thread each
// cost more in wake-ups than they save.
//
// Through the linker's --wrap, an operation is announced to its queue only as
// it ends, which keeps that list empty. An earlier announcement serves only to
// hold up the queue's shutdown, and muster shuts none down.
#include <utility>

#include "absl/status/status.h"

// BEGIN_OP and END_OP are mangled names, from tools/bazel/grpc_wraps.bzl.

namespace muster {

bool RealBegin(void* queue, void* tag) asm("__real_" BEGIN_OP);
void RealEnd(void* queue, void* tag, absl::Status error, void* done,
             void* argument, void* storage,
             bool internal) asm("__real_" END_OP);

bool Begin(void* queue, void* tag) asm("__wrap_" BEGIN_OP);
void End(void* queue, void* tag, absl::Status error, void* done, void* argument,
         void* storage, bool internal) asm("__wrap_" END_OP);

bool Begin(void* /*queue*/, void* /*tag*/) { return true; }

void End(void* queue, void* tag, absl::Status error, void* done, void* argument,
         void* storage, bool internal) {
  RealBegin(queue, tag);
  RealEnd(queue, tag, std::move(error), done, argument, storage, internal);
}

}  // namespace muster
