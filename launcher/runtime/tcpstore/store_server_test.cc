#include "launcher/runtime/tcpstore/store_server.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <functional>
#include <future>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "launcher/runtime/tcpstore/test_requests.h"

namespace muster {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using enum StoreOp;

void Send(const UniqueFd& socket, const std::string& bytes) {
  ASSERT_EQ(send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL),
            std::ssize(bytes));
}

// Shorter if the server closes the connection first.
std::string Receive(const UniqueFd& socket, size_t size) {
  std::string bytes(size, '\0');
  const ssize_t count = recv(socket.get(), bytes.data(), size, MSG_WAITALL);
  bytes.resize(std::max<ssize_t>(count, 0));
  return bytes;
}

void Expect(const UniqueFd& socket, const std::string& request,
            const std::string& reply) {
  Send(socket, request);
  EXPECT_EQ(Receive(socket, reply.size()), reply);
}

// The server runs on a thread of its own, so that clients can block.
class StoreServerTest : public testing::Test {
 protected:
  StoreServerTest() {
    server_.emplace(
        loop_,
        StoreLimits{.max_value_bytes = 1 << 20, .max_total_bytes = 4 << 20},
        [this](const std::string& text) { warnings_.push_back(text); });
    thread_ = std::thread([this] { loop_.Run(); });
  }

  ~StoreServerTest() override {
    OnLoop([this] { loop_.Stop(); });
    thread_.join();
  }

  void OnLoop(const std::function<void()>& task) {
    auto packaged = std::make_shared<std::packaged_task<void()>>(task);
    std::future<void> done = packaged->get_future();
    loop_.Post([packaged] { (*packaged)(); });
    done.wait();
  }

  // `before_serving` runs while the server cannot yet read.
  UniqueFd Open(const std::function<void(UniqueFd&)>& before_serving = {}) {
    int ends[2] = {-1, -1};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    UniqueFd client(ends[0]);
    if (before_serving) before_serving(client);
    OnLoop([&] { server_->Serve(UniqueFd(ends[1])); });
    return client;
  }

  UniqueFd Connect() {
    UniqueFd client = Open();
    Send(client, kGreeting);
    return client;
  }

  Loop loop_;
  std::optional<StoreServer> server_;
  std::vector<std::string> warnings_;
  std::thread thread_;
};

TEST_F(StoreServerTest, AppliesWhatAClientSentBeforeItLeft) {
  const UniqueFd waiter = Connect();
  Expect(waiter, Wire(kWait, 1, "last") + kPingRequest, kPong);
  Open([](UniqueFd& client) {
    // The reply to the ping fails, and the last request needs another read.
    Send(client,
         kGreeting + kPingRequest +
             Wire(kSet, "big", std::string(70'000, 'x'), kSet, "last", ""));
    client.Reset();
  });
  EXPECT_EQ(Receive(waiter, 1), kOver);
}

TEST_F(StoreServerTest, SlowReaderHoldsUpOnlyItself) {
  const std::string value(1 << 20, 'v');
  const UniqueFd slow = Connect();
  std::string requests = Wire(kSet, "k", value);
  for (int i = 0; i < 20; ++i) requests += Wire(kGet, "k");
  Send(slow, requests + Wire(kSet, "after", ""));
  shutdown(slow.get(), SHUT_WR);
  EXPECT_EQ(Receive(slow, 8), Wire(1 << 20));

  const UniqueFd other = Connect();
  Expect(other, Wire(kCheck, 1, "after"), "\1");
  std::string rest = value;
  for (int i = 1; i < 20; ++i) rest += Wire(value);
  EXPECT_TRUE(Receive(slow, rest.size() + 1) == rest);
  Expect(other, Wire(kCheck, 1, "after"), kOver);
}

TEST_F(StoreServerTest, ClientThatNeverPausesDoesNotStarveAnother) {
  const UniqueFd busy = Connect();
  std::thread flood([&] {
    std::string requests;
    for (int i = 0; i < 10'000; ++i) requests += Wire(kSet, "busy", "");
    while (send(busy.get(), requests.data(), requests.size(), MSG_NOSIGNAL) >
           0) {
    }
  });
  const UniqueFd other = Connect();
  Expect(other, Wire(kWait, 1, "busy"), kOver);
  for (int i = 1; i <= 10; ++i) Expect(other, Wire(kAdd, "n", 1), Wire(i));
  shutdown(busy.get(), SHUT_WR);
  flood.join();
}

TEST_F(StoreServerTest, OldClientGivesUpAWaitByItsNextRequest) {
  const UniqueFd old = Open();
  Send(old, Wire(OldOp(5), 1, "/k"));
  Expect(old, Wire(OldOp(3), "/k", 7), Wire(7));
}

TEST_F(StoreServerTest, WaiterThatLeavesIsForgotten) {
  const UniqueFd leaver = Connect();
  Send(leaver, Wire(kWait, 1, "q"));
  shutdown(leaver.get(), SHUT_WR);
  EXPECT_EQ(Receive(leaver, 1), "");
  const UniqueFd stayer = Connect();
  Expect(stayer, Wire(kWait, 1, "q") + kPingRequest, kPong);
  Send(Connect(), Wire(kQueuePush, "q", "item"));
  EXPECT_EQ(Receive(stayer, 1), kOver);
}

TEST_F(StoreServerTest, WarnsOncePerCauseAndNeverOfStrays) {
  for (int i = 0; i < 3; ++i) {
    for (const std::string& input :
         {std::string("GET / HTTP/1.1\r\n"),
          kGreeting + Wire(kSet, "k", (2 << 20) + i), kGreeting + "\x63"}) {
      const UniqueFd client = Open();
      Send(client, input);
      EXPECT_EQ(Receive(client, 1), "");
    }
  }
  OnLoop([this] {
    EXPECT_THAT(warnings_, ElementsAre(HasSubstr("store_max_value_mb=2."),
                                       HasSubstr("op code 99")));
  });
}

TEST_F(StoreServerTest, DestructionClosesEveryConnection) {
  const UniqueFd silent = Open();
  const UniqueFd waiter = Connect();
  Expect(waiter, Wire(kWait, 1, "k") + kPingRequest, kPong);
  OnLoop([this] { server_.reset(); });
  EXPECT_EQ(Receive(silent, 1), "");
  EXPECT_EQ(Receive(waiter, 1), "");
}

}  // namespace
}  // namespace muster
