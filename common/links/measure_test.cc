#include "common/links/measure.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <vector>

#include "common/links/link_server.h"
#include "common/unique_fd.h"
#include "gtest/gtest.h"

namespace muster {
namespace {

constexpr uint64_t kKey = 0x1234567890;
constexpr char kHost[] = "127.0.0.1";

LinkFigures Measure(uint32_t port, uint64_t key = kKey) {
  return MeasureLink(kHost, port, key, 1 << 20, absl::Seconds(30));
}

sockaddr_in Loopback(uint32_t port) {
  return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
}

TEST(MeasureTest, MeasuresBothWaysDespiteIdleConnections) {
  const auto server = LinkServer::Open(kHost, kKey).value();
  const sockaddr_in address = Loopback(server->port());
  std::vector<UniqueFd> idle;
  while (idle.size() < 100) {
    idle.emplace_back(socket(AF_INET, SOCK_STREAM, 0));
    ASSERT_EQ(
        connect(idle.back().get(), reinterpret_cast<const sockaddr*>(&address),
                sizeof address),
        0);
  }
  const LinkFigures link = Measure(server->port());
  EXPECT_EQ(link.problem, "");
  EXPECT_GT(link.latency, absl::ZeroDuration());
  EXPECT_GT(link.bytes_per_second_out, 0);
  EXPECT_GT(link.bytes_per_second_in, 0);
  EXPECT_TRUE(link.same_machine);
}

TEST(MeasureTest, AWrongKeyGetsNothing) {
  const auto server = LinkServer::Open(kHost, kKey).value();
  EXPECT_EQ(Measure(server->port(), kKey + 1).problem, "the other end hung up");
}

TEST(MeasureTest, TellsRefusalFromSilence) {
  const UniqueFd fd(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address = Loopback(0);
  socklen_t size = sizeof address;
  ASSERT_EQ(bind(fd.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  getsockname(fd.get(), reinterpret_cast<sockaddr*>(&address), &size);
  const uint32_t port = ntohs(address.sin_port);
  EXPECT_EQ(Measure(port).problem, "connection refused");
  ASSERT_EQ(listen(fd.get(), 8), 0);
  EXPECT_EQ(MeasureLink(kHost, port, kKey, 1, absl::Milliseconds(50)).problem,
            "no answer within 50ms");
}

TEST(MeasureTest, TheServerNeedsANumericAddress) {
  EXPECT_EQ(LinkServer::Open("gpu1", kKey).status().message(),
            "Cannot listen on gpu1 to test links: that is not a numeric "
            "address.");
}

}  // namespace
}  // namespace muster
