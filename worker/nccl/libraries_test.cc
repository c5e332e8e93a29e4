// Runs on the real NCCL, which needs no GPU to create an id.
#include "worker/nccl/libraries.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <cstdlib>
#include <cstring>
#include <string>

#include "absl/strings/match.h"
#include "common/unique_fd.h"

namespace muster::worker {
namespace {

// An id is an 8-byte secret and then the address of its listener.
sockaddr_in AddressOf(const std::string& id) {
  sockaddr_in address = {};
  std::memcpy(&address, id.data() + 8, sizeof address);
  return address;
}

TEST(RealNcclTest, EachIdIsAFreshListener) {
  setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/1);
  setenv("NCCL_SOCKET_FAMILY", "AF_INET", /*replace=*/1);
  // Left in place, this would make all ids the same and start no listener.
  setenv("NCCL_COMM_ID", "127.0.0.1:1", /*replace=*/1);

  const auto nccl = LoadNccl();
  if (absl::StartsWith(nccl.status().message(), "Cannot load")) {
    GTEST_SKIP() << nccl.status();
  }
  ASSERT_TRUE(nccl.ok()) << nccl.status();
  const auto first = (*nccl)->CreateId();
  const auto second = (*nccl)->CreateId();
  ASSERT_TRUE(first.ok()) << first.status();
  ASSERT_TRUE(second.ok()) << second.status();
  ASSERT_EQ(first->size(), nccl::kUniqueIdBytes);
  EXPECT_TRUE(first->substr(0, 8) != second->substr(0, 8));
  EXPECT_NE(AddressOf(*first).sin_port, AddressOf(*second).sin_port);

  for (const std::string& id : {*first, *second}) {
    const sockaddr_in address = AddressOf(id);
    ASSERT_EQ(address.sin_family, AF_INET);
    ASSERT_EQ(ntohl(address.sin_addr.s_addr), INADDR_LOOPBACK);
    const UniqueFd client(socket(AF_INET, SOCK_STREAM, 0));
    EXPECT_EQ(connect(client.get(), reinterpret_cast<const sockaddr*>(&address),
                      sizeof address),
              0);
  }
}

TEST(RealCudaTest, HasEverySymbol) {
  const auto cuda = LoadCuda();
  if (absl::StartsWith(cuda.status().message(), "Cannot load")) {
    GTEST_SKIP() << cuda.status();
  }
  EXPECT_TRUE(cuda.ok()) << cuda.status();
}

}  // namespace
}  // namespace muster::worker
