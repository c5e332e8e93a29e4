#ifndef COMMON_ABSTRACT_ADDRESS_H_
#define COMMON_ABSTRACT_ADDRESS_H_

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <string_view>

namespace muster {

// The address of a Unix socket that has a name but no file.
class AbstractAddress {
 public:
  static constexpr size_t kLongestName = sizeof(sockaddr_un::sun_path) - 1;

  // A longer name is cut.
  explicit AbstractAddress(std::string_view name)
      : length_(name.copy(&address_.sun_path[1], kLongestName)) {}

  const sockaddr* get() const {
    return reinterpret_cast<const sockaddr*>(&address_);
  }
  socklen_t size() const {
    return offsetof(sockaddr_un, sun_path) + 1 + length_;
  }

 private:
  sockaddr_un address_{.sun_family = AF_UNIX};
  size_t length_;
};

}  // namespace muster

#endif  // COMMON_ABSTRACT_ADDRESS_H_
