#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <list>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "common/status_macros.h"
#include "launcher/runtime/tcpstore/key_space.h"
#include "launcher/runtime/tcpstore/request_parser.h"
#include "launcher/runtime/tcpstore/test_requests.h"

namespace muster {
namespace {

using ::testing::HasSubstr;
using enum StoreOp;

// A parser for each client, and one key space.
class Store {
 public:
  class Client {
   public:
    explicit Client(Store& store)
        : keys_(store.keys_),
          parser_(store.limits_, store.budget_),
          state_(store.budget_) {}
    ~Client() { keys_.Forget(state_); }

    absl::Status Send(std::string_view input) {
      while (!input.empty()) {
        ASSIGN_OR_RETURN(const bool complete, parser_.Parse(input));
        if (complete) RETURN_IF_ERROR(keys_.Apply(state_, parser_.Take()));
      }
      return absl::OkStatus();
    }

    // In small bites, as a socket may take them.
    std::string Replies() {
      std::string bytes;
      std::array<iovec, 1> piece{};
      while (state_.replies.Peek(piece) > 0) {
        const size_t bite = std::min<size_t>(piece[0].iov_len, 777);
        bytes.append(static_cast<char*>(piece[0].iov_base), bite);
        state_.replies.Consume(bite);
      }
      return bytes;
    }

    std::string Ask(const std::string& input) {
      EXPECT_EQ(Send(input), absl::OkStatus());
      return Replies();
    }

    bool recognized() const { return parser_.recognized(); }

   private:
    KeySpace& keys_;
    RequestParser parser_;
    ServedClient state_;
  };

  explicit Store(StoreLimits limits = {})
      : limits_(limits),
        budget_(limits.max_total_bytes),
        keys_(limits_, budget_) {}

  Client& Open() { return clients_.emplace_back(*this); }
  Client& Connect() {
    Client& client = Open();
    client.Ask(kGreeting);
    return client;
  }
  void Close(const Client& client) {
    clients_.remove_if([&](const Client& other) { return &other == &client; });
  }
  size_t used() const { return budget_.used(); }

 private:
  StoreLimits limits_;
  MemoryBudget budget_;
  KeySpace keys_;
  std::list<Client> clients_;
};

struct Exchange {
  std::string request;
  std::string reply;
};

std::vector<Exchange> EveryOperation() {
  return {
      {kGreeting, ""},
      {kPingRequest, kPong},
      {Wire(kSet, "a", "1"), ""},
      {Wire(kListKeys), Wire(1, "a")},
      {Wire(kGet, "absent"), Wire("")},
      {Wire(kAdd, "a", -3), Wire(-2)},
      {Wire(kAppend, "a", "x"), ""},
      {Wire(kGet, "a"), Wire("-2x")},
      {Wire(kAdd, "a", 0), Wire(-2)},
      {Wire(kCompareSet, "c", "old", "new"), Wire("old")},
      {Wire(kCheck, 2, "a", "c"), "\1"},
      {Wire(kCompareSet, "c", "", "first"), Wire("first")},
      {Wire(kCompareSet, "c", "", "second"), Wire("first")},
      {Wire(kCompareSet, "c", "first", "third"), Wire("third")},
      {Wire(kMultiSet, 2, "", "", "d", "4"), ""},
      {Wire(kMultiSet, 0), ""},
      {Wire(kMultiGet, 3, "d", "", "c"), Wire("4", "", "third")},
      {Wire(kCheck, 0), kOver},
      {Wire(kWait, 2, "", "d"), kOver},
      {Wire(kWait, 1, "never"), ""},
      {Wire(kCancelWait), kCancelled},
      {Wire(kQueuePush, "q", "one", kQueuePush, "q", ""), ""},
      {Wire(kQueueLength, "q"), Wire(2)},
      {Wire(kCountKeys), Wire(4)},
      {Wire(kDelete, "q", kDelete, "d"), Wire(0, 1)},
      {Wire(kQueuePop, "q", kQueuePop, "q"), Wire(2, "one", 1, "")},
      {Wire(kQueuePop, "q"), Wire(0)},
      {Wire(kBarrier, "b", 1), kOver},
      {Wire(kAdd, "n", INT64_MAX, kAdd, "n", 1), Wire(INT64_MAX, INT64_MIN)},
  };
}

std::vector<Exchange> EveryOperationOf21() {
  return {
      {Wire(OldOp(0), "/a", "1"), ""},
      {Wire(OldOp(1), "/a", "1", "2"), Wire("2")},
      {Wire(OldOp(2), "/a"), Wire("2")},
      {Wire(OldOp(3), "init/", 5), Wire(5)},
      {Wire(OldOp(4), 1, "/b"), "\1"},
      {Wire(OldOp(5), 1, "/a"), kOver},
      {Wire(OldOp(6)), Wire(2)},
      {Wire(OldOp(7), "/a"), Wire(1)},
      {Wire(OldOp(8), "/a", "x"), ""},
      {Wire(OldOp(10), 1, "/b", "y"), ""},
      {Wire(OldOp(9), 2, "/a", "/b"), Wire("x", "y")},
      {Wire(OldOp(11)), kCancelled},
  };
}

TEST(StoreProtocolTest, AnswersEveryOperationHoweverItIsSplit) {
  for (const auto& script : {EveryOperation(), EveryOperationOf21()}) {
    Exchange all;
    Store store;
    Store::Client& by_byte = store.Open();
    for (const Exchange& step : script) {
      for (const char& byte : step.request) {
        ASSERT_EQ(by_byte.Send({&byte, 1}), absl::OkStatus());
      }
      EXPECT_EQ(by_byte.Replies(), step.reply)
          << testing::PrintToString(step.request);
      all.request += step.request;
      all.reply += step.reply;
    }
    for (size_t cut = 0; cut <= all.request.size(); ++cut) {
      Store fresh;
      Store::Client& client = fresh.Open();
      const std::string first = client.Ask(all.request.substr(0, cut));
      ASSERT_EQ(first + client.Ask(all.request.substr(cut)), all.reply) << cut;
    }
  }
}

TEST(StoreProtocolTest, TellsTheOldDeleteFromTheOldAppend) {
  Store store;
  Store::Client& v1_13 = store.Open();
  EXPECT_EQ(v1_13.Ask(Wire(OldOp(0), "/a", "1", OldOp(8), "/a")), Wire(1));
  // The dialect is now known, so a delete after a large set is understood too.
  EXPECT_EQ(
      v1_13.Ask(Wire(OldOp(0), "/a", std::string(999, 'x'), OldOp(8), "/a")),
      Wire(1));

  Store::Client& v2_1 = store.Open();
  EXPECT_EQ(v2_1.Ask(Wire(OldOp(8), "/b", "x", OldOp(8), "/b")), "");
  EXPECT_EQ(v2_1.Ask(Wire("y", OldOp(2), "/b")), Wire("xy"));
}

TEST(StoreProtocolTest, RefusesOldRequestsThatCouldMeanTwoThings) {
  for (const std::string& input :
       {Wire(OldOp(0), "/big", std::string(999, 'x'), OldOp(8), "/a"),
        Wire(OldOp(7), "/a")}) {
    Store store;
    store.Connect().Ask(Wire(kSet, "/a", "kept"));
    Store::Client& client = store.Open();
    EXPECT_THAT(client.Send(input).ToString(), HasSubstr("--store=worker"));
    EXPECT_TRUE(client.recognized());
    EXPECT_EQ(store.Connect().Ask(Wire(kGet, "/a")), Wire("kept"));
  }
}

TEST(StoreProtocolTest, DoesNotRecognizeOtherPrograms) {
  for (const std::string& input :
       {std::string("GET / HTTP/1.1\r\n"), std::string("\0\xce\xf7\x85\x3d", 5),
        std::string("\3\0\0\x13\x0e\xe0\0\0\0", 9), kPingRequest,
        Wire(OldOp(0), "no slash", "value")}) {
    Store store;
    Store::Client& client = store.Open();
    EXPECT_FALSE(client.Send(input).ok());
    EXPECT_FALSE(client.recognized());
  }
}

TEST(StoreProtocolTest, WaitEndsWithItsLastKeyWhicheverRequestMakesIt) {
  for (const std::string& create :
       {Wire(kSet, "k", ""), Wire(kAdd, "k", 0), Wire(kAppend, "k", "v"),
        Wire(kCompareSet, "k", "", "v"), Wire(kMultiSet, 1, "k", "v"),
        Wire(kQueuePush, "k", "v"), Wire(kBarrier, "k", 2)}) {
    Store store;
    Store::Client& waiter = store.Connect();
    Store::Client& other = store.Connect();
    waiter.Ask(Wire(kWait, 4, "k", "a", "k", "a"));
    other.Ask(Wire(kSet, "a", "1", kDelete, "a", kSet, "a", "2"));
    other.Ask(Wire(kCompareSet, "k", "not there", "v"));
    EXPECT_EQ(waiter.Replies(), "");
    other.Ask(create);
    EXPECT_EQ(waiter.Replies(), kOver) << testing::PrintToString(create);
  }
}

TEST(StoreProtocolTest, CancelledWaitsAreNeverAnswered) {
  Store store;
  std::vector<Store::Client*> waiters;
  for (int i = 0; i < 100; ++i) {
    waiters.push_back(&store.Connect());
    waiters[i]->Ask(Wire(kWait, 1, "k"));
  }
  for (int i = 0; i < 100; ++i) {
    if (i % 10 == 0) continue;
    EXPECT_EQ(waiters[i]->Ask(Wire(kCancelWait)), kCancelled);
  }
  store.Connect().Ask(Wire(kSet, "k", ""));
  for (int i = 0; i < 100; ++i) {
    EXPECT_EQ(waiters[i]->Ask(Wire(kCancelWait)),
              (i % 10 == 0 ? kOver : "") + kCancelled);
  }
}

TEST(StoreProtocolTest, PushWakesOneWaiterAndTheNextIfThatOneLeavesTheItem) {
  Store store;
  std::vector<Store::Client*> line;
  for (int i = 0; i < 4; ++i) {
    line.push_back(&store.Connect());
    line[i]->Ask(Wire(kWait, 1, "q"));
  }
  store.Connect().Ask(Wire(kQueuePush, "q", "item"));
  EXPECT_EQ(line[1]->Replies(), "");
  EXPECT_EQ(line[0]->Ask(Wire(kCancelWait)), kOver + kCancelled);
  EXPECT_EQ(line[1]->Replies(), kOver);
  EXPECT_EQ(line[2]->Replies(), "");
  store.Close(*line[1]);
  EXPECT_EQ(line[2]->Ask(Wire(kQueuePop, "q")), kOver + Wire(1, "item"));
  EXPECT_EQ(line[3]->Replies(), "");
}

TEST(StoreProtocolTest, BarrierReleasesOnlyAtTheWorldSize) {
  Store store;
  Store::Client& a = store.Connect();
  Store::Client& b = store.Connect();
  EXPECT_EQ(a.Ask(Wire(kBarrier, "b", 3)), "");
  EXPECT_EQ(b.Ask(Wire(kBarrier, "b", 3, kCancelWait)), kCancelled);
  EXPECT_EQ(a.Replies(), "");
  EXPECT_EQ(store.Connect().Ask(Wire(kBarrier, "b", 3)), kOver);
  EXPECT_EQ(a.Replies(), kOver);
  EXPECT_EQ(b.Ask(Wire(kGet, "b")), Wire("3"));
}

TEST(StoreProtocolTest, UnsentRepliesShareAValueAndKeepItAsItWas) {
  const std::string value(100'000, 'v');
  Store store({.max_total_bytes = 250'000});
  Store::Client& reader = store.Connect();
  Store::Client& writer = store.Connect();
  writer.Ask(Wire(kSet, "k", value));
  ASSERT_TRUE(reader.Send(Wire(kMultiGet, 3, "k", "k", "k")).ok());
  writer.Ask(Wire(kAppend, "k", "more", kDelete, "k"));
  EXPECT_GT(store.used(), value.size());
  EXPECT_EQ(reader.Replies(), Wire(value, value, value));
  EXPECT_EQ(store.used(), 0);
}

TEST(StoreProtocolTest, RefusalsNameCauseAndRemedy) {
  const std::string full(1 << 20, 'x');
  const struct {
    std::string input;
    const char* message;
  } kCases[] = {
      // The first three announce bytes that never come.
      {Wire(kSet, "k", (1 << 20) + 1), "store_max_value_mb=2"},
      {Wire(kGet, -1), "a key of 18446744073709551615 bytes"},
      {Wire(kWait, INT64_MAX), "split it"},
      {Wire(kMultiSet, 2, "a", full, "b", full), "split it"},
      {Wire(kSet, "k", full, kAppend, "k", "x"), "store_max_value_mb=2"},
      {Wire(kSet, "a", full, kQueuePush, "b", full, kAppend, "c", full),
       "store_max_total_mb"},
      {Wire(kSet, "k", "abc", kAdd, "k", 1), "\"k\", which holds no number"},
      {Wire(kSet, "k", "99999999999999999999", kBarrier, "k", 1), "no number"},
      {"\x13", "op code 19"},
      {Wire(kValidate) + "oops", "greeting"},
  };
  for (const auto& c : kCases) {
    Store store({.max_value_bytes = 1 << 20,
                 .max_total_bytes = 3 << 20,
                 .max_request_bytes = 2 << 20});
    EXPECT_THAT(store.Connect().Send(c.input).ToString(), HasSubstr(c.message));
  }
}

TEST(StoreProtocolTest, FullStoreCanStillBeReadAndEmptied) {
  Store store({.max_total_bytes = 10'000});
  Store::Client& filler = store.Connect();
  int keys = 0;
  while (filler.Send(Wire(kSet, std::to_string(keys), "v")).ok()) {
    ASSERT_LT(++keys, 10'000);
  }
  const std::string long_key(1000, 'k');
  EXPECT_FALSE(store.Connect().Send(Wire(kWait, 1, long_key)).ok());
  Store::Client& client = store.Connect();
  EXPECT_EQ(client.Ask(Wire(kMultiGet, 2, "0", long_key)), Wire("v", ""));
  for (int key = 0; key < keys; ++key) {
    EXPECT_EQ(client.Ask(Wire(kDelete, std::to_string(key))), Wire(1));
  }
  EXPECT_EQ(store.used(), 0);
}

TEST(StoreProtocolTest, GarbageStaysWithinTheBudgetAndOutOfOthersKeys) {
  constexpr size_t kTotal = 20'000;
  constexpr size_t kClients = 4;
  const std::vector<Exchange> scripts[] = {EveryOperation(),
                                           EveryOperationOf21()};
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    Store store({.max_total_bytes = kTotal});
    Store::Client& bystander = store.Connect();
    bystander.Ask(Wire(kSet, "the bystander's key", "intact"));
    std::array<Store::Client*, kClients> clients{};
    int refusals = 0;
    for (int step = 0; step < 1000; ++step) {
      const size_t who = random() % kClients;
      Store::Client*& client = clients[who];
      if (client == nullptr) {
        client = who % 2 == 0 ? &store.Connect() : &store.Open();
      }
      const std::vector<Exchange>& script = scripts[who % 2];
      std::string input = script[random() % script.size()].request;
      if (random() % 8 == 0) {
        input[random() % input.size()] = static_cast<char>(random());
      }
      if (random() % 16 == 0) input.resize(random() % input.size());
      if (client->Send(input).ok()) {
        client->Replies();
      } else {
        store.Close(*std::exchange(client, nullptr));
        ++refusals;
      }
      ASSERT_LE(store.used(),
                kTotal + 2 * kClients * Reservation::kTransitAllowance);
    }
    EXPECT_GT(refusals, 0);
    EXPECT_EQ(bystander.Ask(Wire(kGet, "the bystander's key")), Wire("intact"))
        << "seed " << seed;
  }
}

}  // namespace
}  // namespace muster
