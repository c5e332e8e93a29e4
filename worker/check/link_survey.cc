#include "worker/check/link_survey.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/host_list.h"
#include "common/links/link_server.h"
#include "common/links/measure.h"
#include "common/links/pairs.h"
#include "muster/muster.hpp"
#include "worker/check/array.h"
#include "worker/check/exchange.h"
#include "worker/check/own_node.h"
#include "worker/check/report_text.h"

namespace muster::check {
namespace {

constexpr size_t kBytes = 8 << 20;
constexpr absl::Duration kLimit = absl::Seconds(2);
// A link is blamed only when it has been measured this often.
constexpr int kTries = 3;

// The lower node first. That one measures.
using Pair = std::pair<size_t, size_t>;
using Clock = std::chrono::steady_clock;

// What a node knows of its link to one partner.
struct OwnLink {
  size_t round = 0;
  Node partner;
  bool answers = true;
  int tries = 0;
  LinkFigures best = {.problem = "not measured"};
};

Node ToNode(const Message& m) {
  return {.host = m[0],
          .name = m[0],
          .address = m[1],
          .port = m[2],
          .workers = m[3]};
}

Message ToMessage(const LinkFigures& f) {
  return {f.problem,
          absl::ToDoubleSeconds(f.latency),
          f.bytes_per_second_out,
          f.bytes_per_second_in,
          f.resent_out,
          f.resent_in,
          f.cpu_wait_out,
          f.cpu_wait_in,
          f.same_machine};
}

LinkFigures ToFigures(const Message& m) {
  return {m[0], absl::Seconds(m[1].get<double>()),
          m[2], m[3],
          m[4], m[5],
          m[6], m[7],
          m[8]};
}

uint64_t RandomKey() {
  std::random_device random;
  return uint64_t{random()} << 32 | random();
}

std::vector<Node> NameNodes(const std::vector<Message>& messages) {
  std::vector<Node> nodes;
  std::map<std::string, int> nodes_of_host;
  for (const Message& message : messages) {
    ++nodes_of_host[nodes.emplace_back(ToNode(message)).host];
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (nodes_of_host[nodes[i].host] == 1) continue;
    absl::StrAppend(&nodes[i].name, " (node ", i, ")");
  }
  return nodes;
}

class Survey {
 public:
  Survey(uint64_t key, Report& report) : key_(key), report_(report) {
    for (size_t round = 0; round < rounds_; ++round) {
      const auto partner = PartnerOf(self_, round, nodes_, kMostLinkRounds);
      if (!partner) continue;
      links_[*partner] = {round, ToNode(AwaitNode("nodes", *partner))};
    }
  }

  void Run() {
    FindDeadLinks();
    for (size_t round = 0; round < rounds_; ++round) {
      RunRound(round, [](const Pair&) { return true; });
    }
    // Each try moves the median, which can make a new suspect.
    for (int pass = 0; pass < 2 * kTries; ++pass) {
      const Message plan = FromRankZero(absl::StrCat("suspects/", pass),
                                        [plan = Judge(pass)] { return plan; });
      if (plan.empty()) return;
      for (const auto& [round, pairs] :
           plan.get<std::map<size_t, std::set<Pair>>>()) {
        RunRound(round, [&](const Pair& p) { return pairs.contains(p); });
      }
    }
    Judge(2 * kTries);
  }

 private:
  LinkFigures Measure(const OwnLink& link, size_t bytes) const {
    return MeasureLink(link.partner.address, link.partner.port, key_, bytes,
                       kLimit);
  }

  // Calls all partners at once, so dead links cost the same few seconds however
  // many they are. Both ends call, since a firewall may block only one.
  void FindDeadLinks() {
    for (int attempt = 1; attempt <= kTries; ++attempt) {
      std::vector<std::pair<OwnLink*, std::future<LinkFigures>>> calls;
      for (auto& [partner, link] : links_) {
        if (attempt > 1 && link.answers) continue;
        calls.emplace_back(&link, std::async(std::launch::async,
                                             &Survey::Measure, this, link, 1));
      }
      std::vector<std::string> silent;
      for (auto& [link, call] : calls) {
        const LinkFigures figures = call.get();
        link->answers = figures.problem.empty();
        if (link->answers) continue;
        link->best = figures;
        silent.push_back(link->partner.host);
      }
      if (silent.empty()) return;
      if (attempt == 1) {
        Say(absl::StrCat(OwnHost(), " cannot reach ", BriefHosts(silent),
                         "; trying again"));
      }
    }
  }

  template <typename Wanted>
  void RunRound(size_t round, Wanted wanted) {
    NamedBarrier(absl::StrCat("round/", barriers_++), static_cast<int>(nodes_));
    if (self_ == 0 && Clock::now() > last_said_ + std::chrono::seconds(3)) {
      Progress(absl::StrFormat("measuring links, round %d of %d", round + 1,
                               rounds_));
    }
    for (auto& [partner, link] : links_) {
      if (link.round != round || partner < self_ || !link.answers ||
          !wanted(Pair(self_, partner))) {
        continue;
      }
      link.best = BestOf(link.best, Measure(link, kBytes));
      ++link.tries;
    }
  }

  // Brings the figures to rank 0, which returns by round the pairs to measure
  // again.
  Message Judge(int pass) {
    Message own = Message::array();
    for (const auto& [partner, link] : links_) {
      if (partner < self_ && link.answers) continue;
      const bool is_final = !link.answers || link.tries >= kTries;
      own.push_back({partner, link.round, is_final, ToMessage(link.best)});
    }
    const std::vector<Message> all =
        GatherFromNodes(absl::StrCat("links/", pass), own);
    if (self_ != 0) return {};

    // The higher node comes later, and reports only a link that is dead.
    std::map<Pair, Message> entries;
    for (size_t node = 0; node < all.size(); ++node) {
      for (const Message& entry : all[node]) {
        entries[std::minmax(node, entry[0].get<size_t>())] = entry;
      }
    }
    report_.links.clear();
    for (const auto& [pair, entry] : entries) {
      report_.links.push_back({pair.first, pair.second, ToFigures(entry[3])});
    }
    report_.link_findings = FindBadLinks(report_.links, nodes_);

    std::map<size_t, std::set<Pair>> plan;
    size_t count = 0;
    for (const size_t i : report_.link_findings.suspects) {
      const Pair pair(report_.links[i].from, report_.links[i].to);
      const Message& entry = entries[pair];
      if (entry[2].get<bool>()) continue;
      plan[entry[1].get<size_t>()].insert(pair);
      ++count;
    }
    if (count > 0) {
      Progress(absl::StrCat("measuring ", Count(count, "link"), " again"));
    }
    return plan;
  }

  void Progress(const std::string& line) {
    Say(line);
    last_said_ = Clock::now();
  }

  const uint64_t key_;
  Report& report_;
  const size_t self_ = NodeRank();
  const size_t nodes_ = NodeCount();
  const size_t rounds_ = LinkRounds(nodes_, kMostLinkRounds);
  std::map<size_t, OwnLink> links_;  // by partner
  int barriers_ = 0;
  Clock::time_point last_said_ = Clock::now();
};

}  // namespace

void SurveyLinks(const std::string& bind, Report& report) {
  const size_t nodes = NodeCount();
  const std::string address = bind.empty() ? OwnAddress() : muster_address();
  const uint64_t key = FromRankZero("key", RandomKey);
  std::unique_ptr<LinkServer> server;
  if (nodes > 1) {
    const bool is_loopback = address == "127.0.0.1" || address == "::1";
    server = Require(
        LinkServer::Open(bind.empty() && is_loopback ? address : bind, key));
  }
  report.nodes = NameNodes(GatherFromNodes(
      "nodes",
      {OwnHost(), address, server ? server->port() : 0, LocalWorldSize()}));
  if (nodes > 1 && Rank() == 0) {
    Say(absl::StrCat(
        "testing ",
        CoversAllPairs(nodes, kMostLinkRounds) ? "" : "a sample of ",
        "the links between ", nodes, " nodes"));
  }
  Survey(key, report).Run();
}

}  // namespace muster::check
