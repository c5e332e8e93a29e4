// How the parts of a buffer, one for each rank, lie in memory.
#ifndef WORKER_COLLECTIVES_PARTS_H_
#define WORKER_COLLECTIVES_PARTS_H_

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "worker/collectives/arguments.h"

namespace muster::worker {

// Choose an algorithm only by the parts' sizes, which all ranks see alike.
inline bool HaveOneSize(std::span<const Bytes> parts) {
  return std::ranges::all_of(
      parts, [&](Bytes part) { return part.size() == parts[0].size(); });
}

// The parts as one buffer, if each follows the one before.
inline std::optional<Bytes> Joined(std::span<const Bytes> parts) {
  size_t size = 0;
  for (const Bytes part : parts) {
    if (part.data() != parts[0].data() + size) return std::nullopt;
    size += part.size();
  }
  return Bytes(parts[0].data(), size);
}

// "3 x 4 float32 on the host", or "4,0,2 float32 on the host".
inline std::string Describe(std::span<const Bytes> parts,
                            const BufferReader& reader) {
  const auto count = [&](std::string* out, Bytes part) {
    absl::StrAppend(out, reader.Count(part));
  };
  return absl::StrCat(HaveOneSize(parts) ? absl::StrCat(parts.size(), " x ",
                                                        reader.Count(parts[0]))
                                         : absl::StrJoin(parts, ",", count),
                      " ", reader.Kind());
}

// The memory that a call writes.
class Outputs {
 public:
  explicit Outputs(std::vector<Bytes> parts) : parts_(std::move(parts)) {
    std::erase_if(parts_, [](Bytes part) { return part.empty(); });
    std::ranges::sort(parts_, std::less<>(), &Bytes::data);
  }

  absl::Status CheckApart() const {
    if (std::ranges::adjacent_find(parts_, Overlap) == parts_.end()) {
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError(
        "Two outputs overlap. Give each rank's part memory of its own.");
  }

  bool Touch(ConstBytes bytes) const {
    const auto next = std::ranges::partition_point(parts_, [&](Bytes part) {
      return std::less_equal<>()(part.data() + part.size(), bytes.data());
    });
    return next != parts_.end() && Overlap(*next, bytes);
  }

 private:
  std::vector<Bytes> parts_;
};

}  // namespace muster::worker

#endif  // WORKER_COLLECTIVES_PARTS_H_
