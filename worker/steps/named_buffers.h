#ifndef WORKER_STEPS_NAMED_BUFFERS_H_
#define WORKER_STEPS_NAMED_BUFFERS_H_

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/muster.h"
#include "worker/steps/loop.h"

namespace muster::worker {

// The state of a loop in C: the parts "shared" and "rank", each a safetensors
// file with a one-dimensional tensor for each buffer.
class NamedBuffers {
 public:
  static absl::StatusOr<NamedBuffers> From(std::span<const muster_state> state);

  // Changes no buffer unless all of them fit.
  absl::Status Restore(SavedState& saved, int rank) const;
  // Call when the loop asks for a save.
  absl::Status Save(Loop& loop) const;

 private:
  struct Entry {
    std::string name;
    muster_buffer buffer;
    size_t size = 0;
    size_t offset = 0;  // after the header
  };
  struct Part {
    const char* name;
    std::vector<Entry> entries;
    std::string header;  // with its length in front
    size_t size = 0;
  };

  static void LayOut(Part& part);
  static absl::Status CheckFits(const Part& part,
                                std::span<const std::byte> saved);

  std::array<Part, 2> parts_ = {{{"rank"}, {kSharedPart}}};
};

}  // namespace muster::worker

#endif  // WORKER_STEPS_NAMED_BUFFERS_H_
