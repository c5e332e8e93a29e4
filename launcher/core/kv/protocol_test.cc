// Clients, relays and the service together, on links that can break.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "common/key_client.h"
#include "common/store_rules.h"
#include "launcher/core/kv/key_relay.h"
#include "launcher/core/kv/key_service.h"
#include "launcher/core/kv/requests.h"

namespace muster {
namespace {

using proto::StoreReply;
using proto::StoreRequest;
using ::testing::HasSubstr;

constexpr absl::Duration kTimeout = absl::Seconds(5);
constexpr size_t kQuota = 8 << 20;

StoreRequest Named(const std::string& name,
                   StoreRequest::Operation operation = StoreRequest::UNKNOWN) {
  StoreRequest request;
  request.set_operation(operation);
  request.set_name(name);
  return request;
}

StoreRequest Waiting(const std::string& name,
                     StoreRequest::Operation operation) {
  StoreRequest request = Named(name, operation);
  request.set_wait(true);
  return request;
}

// No two of its pieces are alike.
std::string Pattern(size_t size, char seed = 0) {
  std::string bytes(size, seed);
  for (size_t at = 0; at < size; at += 1000)
    bytes[at] = static_cast<char>(at / 1000 % 251);
  return bytes;
}

// Two nodes with two ranks each. A rank's session has the rank's number.
struct Cluster {
  struct Node {
    explicit Node(std::map<uint64_t, absl::StatusOr<StoreReply>>& replies)
        : relay(
              kQuota, [this](const auto& message) { up.push_back(message); },
              [&replies](uint64_t, uint64_t id, auto reply) {
                EXPECT_TRUE(replies.emplace(id, std::move(reply)).second);
              }) {}

    KeyRelay relay;
    std::deque<proto::StoreToMaster> up;
    std::deque<proto::StoreToAgent> down;
    size_t bytes = 0;
  };

  KeyRelay& RelayOf(uint32_t rank) { return nodes[rank / 2].relay; }

  // Returns the request's id.
  uint64_t Begin(uint32_t rank, const StoreRequest& request,
                 absl::Duration timeout = kTimeout) {
    RelayOf(rank).OnRequest({.session = rank, .rank = rank, .pid = 77},
                            ++last_id, request, timeout, now);
    Settle();
    return last_id;
  }

  void Settle() {
    while (Step(0) + Step(1) > 0) {
    }
  }

  int Step(uint64_t id) {
    Node& node = nodes[id];
    if (cut_off || (node.up.empty() && node.down.empty())) return 0;
    most_queued = std::max(most_queued, node.up.size() + node.down.size());
    if (loss > 0 && random() % 100 < loss) {
      Redial(id);
    } else if (node.down.empty() || (!node.up.empty() && random() % 2 == 0)) {
      node.bytes += node.up.front().ByteSizeLong();
      service.OnMessage(id, node.up.front());
      node.up.pop_front();
    } else {
      node.bytes += node.down.front().ByteSizeLong();
      node.relay.OnMessage(node.down.front());
      node.down.pop_front();
    }
    return 1;
  }

  void Redial(uint64_t id) {
    nodes[id].up.clear();
    nodes[id].down.clear();
    nodes[id].relay.Resend();
  }

  void Pass(absl::Duration time) {
    now += time;
    for (Node& node : nodes) node.relay.Tick(now);
    Settle();
  }

  // "waits", "yes", "no", or the error.
  std::string Outcome(uint64_t id) {
    if (!replies.contains(id)) return "waits";
    const absl::StatusOr<StoreReply>& reply = replies.at(id);
    if (!reply.ok()) return reply.status().ToString();
    return reply->yes() ? "yes" : "no";
  }

  std::string Do(uint32_t rank, const StoreRequest& request) {
    return Outcome(Begin(rank, request));
  }

  std::map<uint64_t, absl::StatusOr<StoreReply>> replies;
  Node nodes[2] = {Node(replies), Node(replies)};
  KeyTable table{kQuota};
  KeyService service{table, 4,
                     [this](uint64_t node, const auto& message) {
                       nodes[node].down.push_back(message);
                     },
                     [](const auto& included) {
                       std::string names = "ranks ";
                       for (uint32_t rank = 0; rank < 4; ++rank) {
                         if (included(rank)) names += std::to_string(rank);
                       }
                       return names;
                     }};
  absl::Time now;
  uint64_t last_id = 0;
  std::mt19937 random;
  unsigned loss = 0;  // percent of steps at which a stream breaks
  bool cut_off = false;
  size_t most_queued = 0;
};

class Client : public KeyClient {
 public:
  Client(Cluster& cluster, uint32_t rank) : cluster_(cluster), rank_(rank) {}

  bool Has(const std::string& name, const std::string& value) {
    const absl::StatusOr<std::string> found = Get(Named(name));
    return found.ok() && *found == value;
  }

  std::function<void(const StoreRequest&)> before_request = [](const auto&) {};

 private:
  absl::StatusOr<StoreReply> Ask(StoreRequest request) override {
    before_request(request);
    auto reply = cluster_.replies.extract(cluster_.Begin(rank_, request));
    if (reply.empty()) return absl::UnknownError("waits");
    return std::move(reply.mapped());
  }
  bool DeadlinePassed() const override { return false; }

  Cluster& cluster_;
  uint32_t rank_;
};

// The parameter is how often streams break, which must change no result.
class ProtocolTest : public ::testing::TestWithParam<unsigned>, public Cluster {
 public:
  ProtocolTest() { loss = GetParam(); }

  Client ranks[4] = {{*this, 0}, {*this, 1}, {*this, 2}, {*this, 3}};
};

INSTANTIATE_TEST_SUITE_P(Loss, ProtocolTest, ::testing::Values(0, 3, 10, 20));

TEST_P(ProtocolTest, ValuesOfEverySizeArriveWhole) {
  for (const size_t size : {size_t{0}, kInlineBytes, kInlineBytes + 1,
                            kPieceBytes, kPieceBytes + 1, 9 * kPieceBytes}) {
    const std::string value = Pattern(size);
    ASSERT_TRUE(ranks[0].Set(Named("k"), value).value());
    for (Client& rank : ranks) EXPECT_TRUE(rank.Has("k", value)) << size;
  }
}

TEST_P(ProtocolTest, ARequestActsOnceAndIsThenForgotten) {
  StoreRequest add = Named("n");
  add.set_amount(1);
  for (int i = 1; i <= 300; ++i) {
    Client& rank = ranks[i % 4];
    ASSERT_EQ(rank.Do(StoreRequest::ADD, add)->number(), i);
    ASSERT_TRUE(rank.Create(Named("c"), Pattern(i * 7)).ok());
    ASSERT_TRUE(rank.CompareAndSet(Named("c"), Pattern(i * 7), "x").value());
    ASSERT_TRUE(rank.Do(StoreRequest::DELETE, Named("c"))->yes());
    ASSERT_LE(service.open_calls(), 2);
  }
}

TEST_P(ProtocolTest, CompareAndSetNoticesAWriteInBetween) {
  for (const std::string meanwhile : {"old", "odd"}) {
    ASSERT_TRUE(ranks[0].Set(Named("k"), "old").ok());
    bool written = false;
    ranks[0].before_request = [&](const StoreRequest& request) {
      if (request.has_if_version() && !std::exchange(written, true)) {
        EXPECT_TRUE(ranks[2].Set(Named("k"), meanwhile).ok());
      }
    };
    EXPECT_EQ(ranks[0].CompareAndSet(Named("k"), "old", "new").value(),
              meanwhile == "old");
    EXPECT_TRUE(ranks[3].Has("k", meanwhile == "old" ? "new" : "odd"));
  }
}

TEST_P(ProtocolTest, AReaderKeepsTheVersionThatItBeganWith) {
  const std::string old = Pattern(3 * kPieceBytes, 'a');
  ASSERT_TRUE(ranks[0].Set(Named("k"), old).ok());
  ranks[2].before_request = [&](const StoreRequest& request) {
    if (request.call() != 0) {
      EXPECT_TRUE(ranks[3].Set(Named("k"), Pattern(old.size(), 'b')).ok());
    }
  };
  EXPECT_TRUE(ranks[2].Has("k", old));
  EXPECT_TRUE(ranks[0].Has("k", Pattern(old.size(), 'b')));
}

TEST_P(ProtocolTest, ListsAndDeletionsGoOnOverPages) {
  std::vector<std::string> names;
  for (int i = 1000; i < 1600; ++i) names.push_back("p" + std::to_string(i));
  for (const std::string& name : names)
    ASSERT_TRUE(ranks[0].Set(Named(name), "").ok());
  ASSERT_TRUE(ranks[0].Set(Named("q"), "").ok());
  EXPECT_EQ(ranks[2].List(Named("p")).value(), names);
  EXPECT_EQ(ranks[2].DeletePrefix(Named("p")).value(), names.size());
  EXPECT_THAT(ranks[2].List(Named("")).value(), testing::ElementsAre("q"));
}

TEST_P(ProtocolTest, ALockGoesRoundInOrderAndOnlyItsOwnerUnlocks) {
  const StoreRequest lock = Waiting("l", StoreRequest::LOCK);
  const StoreRequest unlock = Named("l", StoreRequest::UNLOCK);
  EXPECT_EQ(Do(0, lock), "yes");
  const uint64_t second = Begin(2, lock);
  const uint64_t third = Begin(1, lock);
  EXPECT_EQ(Do(3, Named("l", StoreRequest::LOCK)), "no");
  EXPECT_THAT(Do(1, unlock), HasSubstr("ranks 0 (pid 77) does"));
  EXPECT_EQ(Outcome(second), "waits");
  EXPECT_EQ(Do(0, unlock), "yes");
  EXPECT_THAT(Do(0, unlock), HasSubstr("does not hold"));
  EXPECT_EQ(Outcome(second), "yes");
  EXPECT_EQ(Outcome(third), "waits");
  RelayOf(2).OnSessionClosed(2);
  Settle();
  EXPECT_EQ(Outcome(third), "yes");
  service.OnNodeGone(0);
  EXPECT_EQ(Do(3, lock), "yes");
}

TEST_P(ProtocolTest, ARequestThatIsGivenUpLeavesNoLockTaken) {
  const StoreRequest lock = Waiting("l", StoreRequest::LOCK);
  const uint64_t held = Begin(0, lock);
  const uint64_t late = Begin(2, lock);
  Pass(kTimeout);
  EXPECT_THAT(Outcome(late),
              HasSubstr("After 5s, the lock 'l' is still held by ranks 0"));
  RelayOf(3).OnCancel(3, Begin(3, lock));
  RelayOf(0).OnCancel(0, held);  // the answer and the cancellation crossed
  Settle();

  // The master grants it, but the node hears nothing in time.
  cut_off = true;
  const uint64_t unheard = Begin(2, lock);
  service.OnMessage(1, nodes[1].up.front());
  Pass(kTimeout);
  Pass(absl::Seconds(1));
  EXPECT_THAT(Outcome(unheard), HasSubstr("The master did not answer"));
  cut_off = false;
  Redial(1);
  Settle();
  EXPECT_EQ(Do(1, lock), "yes");
}

TEST_P(ProtocolTest, RunOnceIsHandedOnUntilItSucceeds) {
  const StoreRequest begin = Named("o", StoreRequest::ONCE_BEGIN);
  StoreRequest end = Named("o", StoreRequest::ONCE_END);
  const uint64_t calls[] = {Begin(0, begin), Begin(1, begin), Begin(2, begin),
                            Begin(3, begin)};
  EXPECT_EQ(Outcome(calls[0]), "yes");
  EXPECT_EQ(Do(0, end), "yes");
  EXPECT_EQ(Outcome(calls[1]), "yes");
  RelayOf(1).OnSessionClosed(1);
  Settle();
  EXPECT_EQ(Outcome(calls[2]), "yes");
  end.set_succeeded(true);
  EXPECT_THAT(Do(3, end), HasSubstr("does not hold"));
  EXPECT_EQ(Outcome(calls[3]), "waits");
  EXPECT_EQ(Do(2, end), "yes");
  EXPECT_EQ(Outcome(calls[3]), "no");
  EXPECT_EQ(Do(0, begin), "no");
  EXPECT_TRUE(ranks[0].List(Named("")).value().empty());
}

TEST_P(ProtocolTest, ABarrierCountsRanksAndCanBeUsedAgain) {
  StoreRequest pair = Named("b", StoreRequest::BARRIER);
  pair.set_ranks(2);
  for (int use = 0; use < 20; ++use) {
    const uint64_t first = Begin(0, pair);
    EXPECT_EQ(Do(0, pair), "waits");
    EXPECT_THAT(Do(1, Named("b", StoreRequest::BARRIER)),
                HasSubstr("waiting for 2 ranks, not 4"));
    EXPECT_EQ(Do(2, pair), "yes");
    EXPECT_EQ(Outcome(first), "yes");
  }
}

TEST_P(ProtocolTest, ABarrierNamesWhoIsMissing) {
  const StoreRequest barrier = Named("b", StoreRequest::BARRIER);
  const uint64_t calls[] = {Begin(0, barrier), Begin(2, barrier, 2 * kTimeout),
                            Begin(3, barrier, 3 * kTimeout)};
  Pass(kTimeout);
  EXPECT_THAT(
      Outcome(calls[0]),
      HasSubstr("3 of 4 ranks are at the barrier 'b'. Absent: ranks 1."));
  Pass(kTimeout);
  EXPECT_THAT(Outcome(calls[1]),
              HasSubstr("Absent: ranks 1. Came and gave up: ranks 0."));
  service.OnRankGone(1);
  Settle();
  EXPECT_THAT(Outcome(calls[2]), HasSubstr("ranks 1 ended without"));
}

TEST_P(ProtocolTest, AfterAFailureOnlyWaitsAreRefused) {
  const uint64_t wait = Begin(0, Waiting("k", StoreRequest::GET));
  RelayOf(0).FailWaits(absl::AbortedError("rank 3 failed"));
  EXPECT_THAT(Outcome(wait), HasSubstr("rank 3 failed"));
  EXPECT_THAT(Do(0, Named("b", StoreRequest::BARRIER)),
              HasSubstr("rank 3 failed"));
  EXPECT_TRUE(ranks[0].Set(Named("k"), "saved").ok());
}

TEST_P(ProtocolTest, UploadsAreRefusedBeforehandOrWaitForEachOther) {
  StoreRequest set = Named("k", StoreRequest::SET);
  set.set_size(kQuota);
  EXPECT_THAT(Do(0, set), HasSubstr("The store has no room"));
  set.set_size(kQuota * 3 / 4);
  EXPECT_NE(replies.at(Begin(0, set))->call(), 0);
  const uint64_t second = Begin(2, set, 2 * kTimeout);
  EXPECT_EQ(Outcome(second), "waits");
  Pass(kTimeout);
  EXPECT_NE(replies.at(second)->call(), 0);
  EXPECT_THAT(Do(3, Named("k", StoreRequest::GET)),
              HasSubstr("There is no key 'k'"));
}

TEST(TrafficTest, AValueCrossesOncePerNodeAndFewPiecesAtATime) {
  Cluster cluster;
  Client ranks[] = {{cluster, 0}, {cluster, 1}, {cluster, 2}, {cluster, 3}};
  const std::string value = Pattern(20 * kPieceBytes);
  const uint64_t early[] = {cluster.Begin(2, Waiting("k", StoreRequest::GET)),
                            cluster.Begin(3, Waiting("k", StoreRequest::GET))};
  ASSERT_TRUE(ranks[0].Set(Named("k"), value).ok());
  for (const uint64_t id : early) EXPECT_EQ(cluster.Outcome(id), "yes");
  for (Client& rank : ranks) EXPECT_TRUE(rank.Has("k", value));
  for (const Cluster::Node& node : cluster.nodes) {
    EXPECT_GT(node.bytes, value.size());
    EXPECT_LT(node.bytes, value.size() + 2000);
  }
  EXPECT_LE(cluster.most_queued, KeyRelay::kMaxPiecesInFlight + 1);
}

TEST(LimitTest, ANodeWithTooManyLocksCanStillUnlock) {
  Cluster cluster;
  for (size_t i = 0; i < kMaxOpenCalls; ++i) {
    ASSERT_EQ(cluster.Do(0, Named(std::to_string(i), StoreRequest::LOCK)),
              "yes");
  }
  const StoreRequest another = Named("x", StoreRequest::LOCK);
  EXPECT_THAT(cluster.Do(1, another), HasSubstr("which is the limit"));
  EXPECT_EQ(cluster.Do(0, Named("0", StoreRequest::UNLOCK)), "yes");
  EXPECT_EQ(cluster.Do(1, another), "yes");
}

TEST(LimitTest, ALargeBarrierThatTimesOutNamesItsAbsenteesOnce) {
  constexpr uint32_t kRanks = 4096;
  KeyTable table;
  std::vector<std::string> errors;
  int namings = 0;
  KeyService service(
      table, kRanks,
      [&](uint64_t, const auto& answer) {
        errors.push_back(answer.error().message());
      },
      [&](const auto&) {
        ++namings;
        return "rank 0";
      });
  for (const int64_t timed_out_after_ms : {0, 5000}) {
    for (uint32_t rank = 1; rank < kRanks; ++rank) {
      proto::StoreToMaster message;
      message.set_call(rank);
      auto& begin = *message.mutable_begin();
      *begin.mutable_request() = Named("b", StoreRequest::BARRIER);
      begin.set_rank(rank);
      begin.set_timed_out_after_ms(timed_out_after_ms);
      service.OnMessage(rank / 8, message);
    }
  }
  EXPECT_EQ(errors, std::vector<std::string>(
                        kRanks - 1,
                        "After 5s, 4095 of 4096 ranks are at the barrier 'b'. "
                        "Absent: rank 0."));
  EXPECT_EQ(namings, 1);
}

TEST(RandomTest, Guarantee9NoRequestCrashesOrLeavesAnythingBehind) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    Cluster cluster;
    cluster.random.seed(seed);
    cluster.loss = seed % 3;
    const auto below = [&](uint32_t limit) -> uint32_t {
      return cluster.random() % limit;
    };
    const size_t sizes[] = {0, 1, 2000, 2000, kQuota / 2, SIZE_MAX};
    for (int step = 0; step < 300; ++step) {
      StoreRequest request =
          Named(below(2) ? "a" : "b",
                static_cast<StoreRequest::Operation>(below(16)));
      request.set_wait(below(2));
      request.set_succeeded(below(9) == 0);
      request.set_ranks(below(6));
      request.set_size(sizes[below(6)]);
      request.set_data(
          std::string(request.size() < 2 ? request.size()
                      : request.operation() == StoreRequest::WRITE_PIECE ? 2000
                                                                         : 0,
                      '1'));
      request.set_call(step / 3 - below(9));
      const uint32_t rank = below(4);
      cluster.cut_off = below(4) == 0;
      const uint64_t id = cluster.Begin(rank, request);
      if (below(9) == 0) cluster.RelayOf(rank).OnCancel(rank, id - below(3));
      if (below(40) == 0) cluster.RelayOf(rank).OnSessionClosed(rank);
      if (below(200) == 0) cluster.service.OnRankGone(below(5));
      if (below(9) == 0) cluster.Pass(absl::Seconds(1));

      proto::StoreToMaster stray;
      stray.set_call((1 << 20) + below(9));
      *stray.mutable_begin()->mutable_request() = request;
      stray.mutable_begin()->set_rank(below(5));
      stray.mutable_begin()->set_timed_out_after_ms(below(2));
      if (below(4) == 0) stray.set_download(below(3));
      if (below(4) == 0) stray.mutable_upload()->set_data(Pattern(2000));
      stray.add_closed_calls((1 << 20) + below(20));
      if (seed % 2 == 0) cluster.service.OnMessage(0, stray);
    }
    cluster.cut_off = false;
    for (uint32_t rank = 0; rank < 4; ++rank)
      cluster.RelayOf(rank).OnSessionClosed(rank);
    cluster.Redial(0);
    cluster.Redial(1);
    cluster.Settle();
    ASSERT_EQ(cluster.service.open_calls(), 0) << seed;
    ASSERT_EQ(cluster.Do(0, Named("a", StoreRequest::LOCK)), "yes") << seed;
  }
}

}  // namespace
}  // namespace muster
