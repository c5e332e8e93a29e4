#include "tests/double/capture.h"

#include <thread>
#include <utility>

#include "tests/double/report.h"

namespace muster::doubles {
namespace {

using cuda::CaptureMode;

struct Capture {
  const Stream* stream = nullptr;
  CaptureMode mode = CaptureMode::kGlobal;
  std::thread::id thread;
  bool valid = true;
};

Capture capture;

}  // namespace

CaptureMode& ThreadCaptureMode() {
  thread_local CaptureMode mode = CaptureMode::kGlobal;
  return mode;
}

void BeginCapture(const Stream& stream, CaptureMode mode) {
  capture = {&stream, mode, std::this_thread::get_id()};
}

bool EndCapture() { return std::exchange(capture, {}).valid; }

const Stream* CapturingStream() { return capture.stream; }

bool TouchesCapture(const Stream& stream) {
  return capture.stream != nullptr &&
         (&stream == capture.stream ||
          (stream.kind == Stream::Kind::kLegacy &&
           capture.stream->kind == Stream::Kind::kBlocking));
}

bool CaptureForbidsUnsafeCalls() {
  if (capture.stream == nullptr || capture.mode == CaptureMode::kRelaxed ||
      ThreadCaptureMode() == CaptureMode::kRelaxed) {
    return false;
  }
  return capture.thread == std::this_thread::get_id() ||
         (capture.mode == CaptureMode::kGlobal &&
          ThreadCaptureMode() == CaptureMode::kGlobal);
}

void InvalidateCapture() {
  capture.valid = false;
  ReportMisuse("it disturbed the capture of a graph");
}

}  // namespace muster::doubles
