#ifndef LAUNCHER_CORE_KV_VALUE_H_
#define LAUNCHER_CORE_KV_VALUE_H_

#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace muster {

// A name in the job's store. Saved keys hold the numbers of their spaces.
struct Key {
  enum class Space : uint8_t { kUser = 0, kLibrary = 1, kOnce = 2, kLock = 3 };

  Space space = Space::kUser;
  std::string category;
  std::string name;

  auto operator<=>(const Key&) const = default;
};

// Bytes, kept in the pieces in which they travel, so that no step has to copy
// or allocate a whole value.
class Value {
 public:
  static Value Of(std::string_view bytes);

  // A value whose pieces are still to be appended.
  explicit Value(size_t size) : size_(size) {}

  // False, and no change, if the next piece must have another size.
  bool Append(std::string piece);

  size_t size() const { return size_; }
  const std::vector<std::string>& pieces() const { return pieces_; }
  size_t pieces_in_all() const;
  bool complete() const { return pieces_.size() == pieces_in_all(); }

 private:
  size_t size_;
  std::vector<std::string> pieces_;  // an empty value has one, which is empty
};

}  // namespace muster

#endif  // LAUNCHER_CORE_KV_VALUE_H_
