// Turns a crash for want of descriptors, processes or memory into an error that
// names the limit. libuv, gRPC and the standard library only abort.
#ifndef LAUNCHER_BASE_EVENT_EXHAUSTION_H_
#define LAUNCHER_BASE_EVENT_EXHAUSTION_H_

namespace muster {

// If descriptors, processes or memory have run out, says so and ends the
// process with status 69. Safe in a signal handler.
void ExitIfExhausted();

// Arranges for ExitIfExhausted to run before this process, or a fork of it,
// aborts.
void ExplainExhaustion();

}  // namespace muster

#endif  // LAUNCHER_BASE_EVENT_EXHAUSTION_H_
