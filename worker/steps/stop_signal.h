// Holds SIGTERM back while a loop runs. Schedulers and torchrun send it to the
// workers themselves, which would die in the middle of a step.
#ifndef WORKER_STEPS_STOP_SIGNAL_H_
#define WORKER_STEPS_STOP_SIGNAL_H_

namespace muster::worker {

// Readable once the signal has come, until TakeStopSignal.
int StopSignalFd();
// Whether it has come since the last call.
bool TakeStopSignal();

void HoldStopSignal();
// Each puts the program's own handling back, and does nothing a second time.
// The first then sends the signal again, if it had come.
void ReleaseStopSignal();
void DiscardStopSignal();

}  // namespace muster::worker

#endif  // WORKER_STEPS_STOP_SIGNAL_H_
