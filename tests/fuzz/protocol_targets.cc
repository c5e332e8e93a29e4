// What comes from a socket.
#include <array>
#include <cstring>
#include <memory>
#include <string_view>

#include "absl/strings/str_split.h"
#include "common/framing.h"
#include "common/rank_set.h"
#include "launcher/runtime/frameworks/pmi/service.h"
#include "launcher/runtime/tcpstore/key_space.h"
#include "launcher/runtime/tcpstore/request_parser.h"
#include "launcher/runtime/tcpstore/test_requests.h"
#include "tests/fuzz/targets.h"

namespace muster::fuzz {
namespace {

// In an input, it passes the word to the other of two clients.
constexpr char kNextClient[] = "<>";

struct Connection : ServedClient {
  Connection(const StoreLimits& limits, MemoryBudget& budget)
      : ServedClient(budget), parser(limits, budget) {}

  bool Receive(std::string_view bytes, KeySpace& keys) {
    while (!bytes.empty()) {
      const absl::StatusOr<bool> complete = parser.Parse(bytes);
      if (!complete.ok()) return false;
      Require(*complete || bytes.empty(), "an unfinished request takes all");
      if (!*complete) break;
      if (!parser.cancels_waits()) keys.Forget(*this);
      if (!keys.Apply(*this, parser.Take()).ok()) return false;
    }
    replies.Consume(replies.size());
    return replies.status().ok();
  }

  RequestParser parser;
};

bool TcpStore(const std::string& input) {
  // Small, so that an input can reach each.
  const StoreLimits limits{.max_value_bytes = 1200,
                           .max_total_bytes = 8000,
                           .max_key_bytes = 100,
                           .max_request_keys = 20,
                           .max_request_bytes = 2000};
  MemoryBudget budget(limits.max_total_bytes);
  bool accepted = true;
  {
    KeySpace keys(limits, budget);
    std::array<std::unique_ptr<Connection>, 2> clients;
    size_t turn = 0;
    for (const absl::string_view part : absl::StrSplit(input, kNextClient)) {
      auto& client = clients[turn++ % clients.size()];
      if (!client) client = std::make_unique<Connection>(limits, budget);
      const bool stays = client->Receive({part.data(), part.size()}, keys);
      if (!stays) keys.Forget(*client);
      for (ServedClient* woken : keys.TakeWoken()) {
        woken->replies.Consume(woken->replies.size());
      }
      if (!stays) client.reset();
      accepted = accepted && stays;
    }
    for (const auto& client : clients) {
      if (client) keys.Forget(*client);
    }
  }
  Require(budget.used() == 0, "all memory is given back");
  return accepted;
}

bool Pmi(const std::string& input) {
  PmiService service("job", {2}, 2);
  std::array<std::optional<std::string>, 2> waiting;
  uint32_t rank = 0;
  for (const absl::string_view line : absl::StrSplit(input, '\n')) {
    if (line == kNextClient) {
      rank = 1 - rank;
      continue;
    }
    const absl::StatusOr<PmiService::Step> step = service.OnLine(rank, line);
    if (!step.ok()) return false;
    Require(
        step->reply.empty() || step->reply.find('\n') == step->reply.size() - 1,
        "a reply is one line");
    if (step->barrier) waiting[rank] = step->barrier;
    if (const auto& [first, second] = waiting; first && second) {
      service.LeaveBarrier(0, {*first, *second});
      service.LeaveBarrier(1, {*first, *second});
      waiting = {};
    }
  }
  return true;
}

// Those before an error.
std::vector<std::string> Frames(std::string_view bytes, size_t piece) {
  FrameReader reader;
  std::vector<std::string> frames;
  for (size_t at = 0; at < bytes.size(); at += piece) {
    reader.Append(bytes.substr(at, piece));
    while (true) {
      const absl::StatusOr<std::optional<std::string>> next = reader.Next();
      if (!next.ok()) return frames;
      const std::optional<std::string>& payload = *next;
      if (!payload) break;
      frames.push_back(*payload);
    }
  }
  return frames;
}

void CheckRankSet(const std::string& bytes) {
  constexpr uint32_t kWorld = 300;
  std::vector<uint32_t> numbers(bytes.size() / sizeof(uint32_t));
  if (numbers.empty()) return;
  std::memcpy(numbers.data(), bytes.data(), numbers.size() * sizeof(uint32_t));
  const std::optional<RankSet> set = RankSet::Decode(numbers, kWorld);
  if (!set) return;
  uint32_t members = 0;
  for (uint32_t rank = 0; rank < kWorld; ++rank) {
    if (set->Contains(rank)) ++members;
  }
  Require(members == set->size(), "a set of ranks has its size");
}

bool Framing(const std::string& input) {
  const std::vector<std::string> frames = Frames(input, input.size());
  Require(frames == Frames(input, 1 + input.size() % 7),
          "frames do not depend on how the bytes arrive");
  std::string again;
  for (const std::string& frame : frames) {
    again += Frame(frame);
    CheckRankSet(frame);
  }
  Require(input.starts_with(again), "frames are what was sent");
  return again == input;
}

}  // namespace

std::vector<Target> ProtocolTargets() {
  using enum StoreOp;
  const std::string key = "key";
  const std::string value = "7";
  const std::string init = "cmd=init pmi_version=1 pmi_subversion=1\n";
  return {
      {"tcpstore",
       TcpStore,
       {kGreeting + Wire(kWait, 1, key) + kNextClient + kGreeting +
            Wire(kSet, key, value, kAdd, key, 2, kGet, key, kDelete, key),
        kGreeting + Wire(kQueuePush, key, value, kQueueLength, key, kQueuePop,
                         key, kBarrier, key, 2),
        kGreeting + Wire(kMultiSet, 1, key, value, kMultiGet, 1, key, kAppend,
                         key, value, kCompareSet, key, value, key, kListKeys),
        Wire(OldOp(0), "/a", value, OldOp(2), "/a")}},
      {"pmi",
       Pmi,
       {init + "cmd=put kvsname=job key=a value=b\ncmd=barrier_in\n<>\n" +
            init + "cmd=barrier_in\ncmd=get kvsname=job key=a\ncmd=finalize",
        init + "cmd=get_maxes\ncmd=get_my_kvsname\ncmd=abort exitcode=3",
        init + "mcmd=spawn\ntotspawns=1\nspawnssofar=1\nendcmd"}},
      {"framing",
       Framing,
       {Frame("a") + Frame("") +
        Frame({"\1\0\0\0\5\0\0\0\2\0\0\0", 3 * sizeof(uint32_t)})}},
  };
}

}  // namespace muster::fuzz
