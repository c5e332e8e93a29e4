// Elements in this run's memory, and the CUDA streams that move them. A failure
// of CUDA throws.
#ifndef TESTS_WORKERS_CONFORMANCE_ARRAY_H_
#define TESTS_WORKERS_CONFORMANCE_ARRAY_H_

#include <cstddef>
#include <functional>
#include <memory>

#include "gtest/gtest.h"
#include "muster/muster.h"
#include "tests/workers/conformance/elements.h"

namespace muster::conformance {

// A cudaStream_t that is ordered with no other. Null in a run on the host.
using Stream = std::shared_ptr<void>;
Stream NewStream();

// Runs `steps` while the stream captures a graph, in CUDA's strictest mode.
// Returns whether the capture has survived them.
bool Capture(const Stream& stream, const std::function<void()>& steps);

// The stream that arrays use by default, while some test has set one.
void* MainStream();
void SetMainStream(Stream stream);

// Lies between two guards, which show a write beyond its ends.
class Array {
 public:
  // On a GPU the values are left on their way, on `stream`: a call that does
  // not wait for that stream may miss them.
  Array(muster_dtype dtype, const Values& values, void* stream = MainStream());

  // For an output. It holds bytes that are no test's result.
  static Array Blank(muster_dtype dtype, size_t count);

  const muster_buffer* get() const { return &buffer_; }
  muster_buffer Slice(size_t first, size_t count) const;

  // Puts a copy from an array of the same size on this one's stream.
  void CopyFrom(const Array& other);

  // Reads the elements after the work on its stream, and waits for no other.
  testing::AssertionResult Holds(const Values& wanted,
                                 double tolerance = 0) const;

 private:
  Array(muster_dtype dtype, size_t count, void* stream);
  size_t bytes() const;
  void Upload();

  muster_buffer buffer_;
  void* stream_;
  // Both include the guards.
  std::shared_ptr<std::byte> host_;
  std::shared_ptr<std::byte> device_;
};

}  // namespace muster::conformance

#endif  // TESTS_WORKERS_CONFORMANCE_ARRAY_H_
