// The operations that `muster check` tries, each with data that shows an error.
#ifndef WORKER_CHECK_OPERATIONS_H_
#define WORKER_CHECK_OPERATIONS_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "muster/muster.h"
#include "worker/check/array.h"

namespace muster::check {

using Words = std::vector<uint32_t>;

// What all ranks agree on for one call.
struct Round {
  int number = 0;  // Each has other data.
  int root = 0;
  size_t bytes = 0;  // Of the buffer, or of all ranks' parts together.
  muster_memory memory = MUSTER_HOST;

  // The words of the buffer, and of one rank's part.
  size_t words() const { return bytes / sizeof(uint32_t); }
  size_t share() const;
};

// The buffers of a call. Their elements are float32.
struct Buffers {
  muster_buffer input;
  muster_buffer output;
};

// Counting from the root, the first half of the ranks send to the second, so
// that transfers cross nodes. With an odd number, one rank rests.
struct Pairing {
  explicit Pairing(int root);

  bool sends;
  bool receives;
  int peer;
};

struct BufferOperation {
  const char* name;
  // This rank's input, and the output that it must get. Either may be empty.
  Words (*input)(const Round& round);
  Words (*output)(const Round& round);
  muster_code (*call)(const Buffers& buffers, int root,
                      const muster_options* options);
};

struct ObjectOperation {
  const char* name;
  std::vector<Words> (*inputs)(const Round& round);
  std::vector<Words> (*outputs)(const Round& round);
  muster_code (*call)(std::span<const muster_bytes> inputs,
                      std::span<muster_bytes> outputs, const Round& round);
};

// A job of one rank has no send and receive.
std::span<const BufferOperation> BufferOperations();
std::span<const ObjectOperation> ObjectOperations();

// The buffers of one round of an operation, filled and ready.
class Exercise {
 public:
  Exercise(const BufferOperation& operation, const Round& round);

  Buffers buffers() const;
  // May be repeated.
  muster_code Call(const muster_options* options) const;
  bool GaveTheRightResult();

 private:
  Exercise(const BufferOperation& operation, const Round& round,
           const Words& input);

  const BufferOperation& operation_;
  const int root_;
  const Words wanted_;
  Array input_;
  Array output_;
};

// Connects the back end, so that every rank gets an error if any rank lacks a
// GPU or NCCL.
void Connect(muster_memory memory);

// Throws muster::Error unless `code` is MUSTER_OK.
void Require(muster_code code);

bool Same(std::span<const std::byte> bytes, const Words& words);

}  // namespace muster::check

#endif  // WORKER_CHECK_OPERATIONS_H_
