#ifndef LAUNCHER_RUNTIME_TCPSTORE_STORE_CLIENT_H_
#define LAUNCHER_RUNTIME_TCPSTORE_STORE_CLIENT_H_

#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"

namespace muster {

// One short value in a TCPStore of PyTorch 1.13 or later, under a key that
// PyTorch's own clients cannot name.
class StoreClient {
 public:
  StoreClient(std::string host, uint32_t port, std::string key)
      : host_(std::move(host)), port_(port), key_(std::move(key)) {}

  // Stores `desired` if the value is `expected`, and returns the value. It is
  // empty at first. Connects as needed, and blocks for a few seconds at most.
  absl::StatusOr<std::string> CompareAndSet(const std::string& expected,
                                            const std::string& desired);

  absl::StatusOr<std::string> Get() { return CompareAndSet("", ""); }

 private:
  absl::Status Connect();
  // Closes the connection on an error, which is Aborted if the store closed it.
  absl::StatusOr<std::string> Ask(const std::string& request);

  std::string host_;
  uint32_t port_;
  std::string key_;
  UniqueFd socket_;
  char operation_ = 0;  // of the connection's dialect
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_TCPSTORE_STORE_CLIENT_H_
