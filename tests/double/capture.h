// The capture of a CUDA graph, one at a time. Nothing can be captured: the
// double only tells whether something has disturbed it.
#ifndef TESTS_DOUBLE_CAPTURE_H_
#define TESTS_DOUBLE_CAPTURE_H_

#include "tests/double/streams.h"
#include "worker/nccl/abi/cuda.h"

namespace muster::doubles {

// The calling thread's. Needs no lock.
cuda::CaptureMode& ThreadCaptureMode();

void BeginCapture(const Stream& stream, cuda::CaptureMode mode);
// Returns false if it was invalidated.
bool EndCapture();

// The stream that is capturing, or null.
const Stream* CapturingStream();

// Whether using `stream` would touch the capture: the legacy stream waits for
// every blocking one.
bool TouchesCapture(const Stream& stream);

// Whether a capture forbids this thread to query, allocate and free.
bool CaptureForbidsUnsafeCalls();

// Reports it too.
void InvalidateCapture();

}  // namespace muster::doubles

#endif  // TESTS_DOUBLE_CAPTURE_H_
