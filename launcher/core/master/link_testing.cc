#include "launcher/core/master/link_testing.h"

#include <algorithm>
#include <string>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "common/links/outliers.h"
#include "common/links/pairs.h"
#include "launcher/base/wording.h"
#include "launcher/core/diagnosis/diagnosis_text.h"
#include "launcher/core/diagnosis/link_results.h"

namespace muster {
namespace {

constexpr absl::Duration kAnswerTime = absl::Seconds(2);

constexpr size_t kMaxPartners = 15;
constexpr int kMaxLinksNamed = 4;

// Each end measures about half of its links.
bool Measures(size_t node, size_t partner) {
  return (node < partner) == ((node + partner) % 2 == 1);
}

}  // namespace

LinkTesting::LinkTesting(JobState& job, const Generation& generation,
                         absl::Time now)
    : job_(job),
      members_(generation.members()),
      generation_(generation),
      key_(job.identity.master_id ^ absl::ToUnixMicros(now)),
      deadline_(now + kAnswerTime) {
  DirectAll();
}

const proto::LinkResults* LinkTesting::ResultsOf(size_t node_rank) const {
  const auto node = job_.roster.find(members_[node_rank].id);
  return node != job_.roster.end() &&
                 node->second.status.link_results().key() == key_
             ? &node->second.status.link_results()
             : nullptr;
}

void LinkTesting::Direct(const NodeRecord& node) const {
  const Generation::Member* member = generation_.Find(node.id());
  if (member == nullptr) return;
  proto::MasterMessage message;
  proto::LinkTest& test = *message.mutable_link_test();
  test.set_round(member->start.round());
  test.set_key(key_);
  test.set_measure(measuring_);
  const size_t own = member->start.node_rank();
  const size_t rounds =
      measuring_ ? LinkRounds(members_.size(), kMaxPartners) : 0;
  for (size_t round = 0; round < rounds; ++round) {
    const auto partner = PartnerOf(own, round, members_.size(), kMaxPartners);
    if (!partner || !Measures(own, *partner)) continue;
    const proto::LinkResults* theirs = ResultsOf(*partner);
    if (theirs == nullptr || theirs->port() == 0) continue;
    proto::LinkTest::Peer& peer = *test.add_peers();
    peer.set_node_rank(*partner);
    peer.mutable_address()->set_host(members_[*partner].start.address());
    peer.mutable_address()->set_port(theirs->port());
  }
  job_.nodes.Send(node, message);
}

void LinkTesting::DirectAll() const {
  for (const auto& [id, node] : job_.roster) Direct(node);
}

bool LinkTesting::Advance(absl::Time now) {
  bool complete = true;
  for (size_t rank = 0; rank < members_.size(); ++rank) {
    const auto node = job_.roster.find(members_[rank].id);
    if (node == job_.roster.end()) continue;
    // A node that is leaving would pass for a bad link.
    if (node->second.leaving()) {
      measuring_ = false;
      return true;
    }
    const proto::LinkResults* results = ResultsOf(rank);
    complete =
        complete && results != nullptr && (!measuring_ || results->measured());
  }
  if (!complete && !job_.alarm.Reached(deadline_, now)) return false;
  if (measuring_) return true;
  measuring_ = true;
  // A node measures a broken link twice.
  deadline_ = now + 2 * kLinkTimeLimit + kAnswerTime;
  job_.alarm.Set(deadline_);
  DirectAll();
  return false;
}

void LinkTesting::Suspect(size_t node_rank, const std::string& why) const {
  const auto node = job_.roster.find(members_[node_rank].id);
  if (node != job_.roster.end()) node->second.fault = why;
}

// One that had a bad link before, with another node, is the likelier. The
// master's node could not leave its place to a spare at no cost.
size_t LinkTesting::EndToReplace(size_t a, size_t b) const {
  const auto weight = [&](size_t rank) {
    const NodeId id = members_[rank].id;
    return std::tuple(job_.roster.at(id).bad_links,
                      id != job_.identity.host_node, rank);
  };
  return weight(a) > weight(b) ? a : b;
}

std::vector<MeasuredLink> LinkTesting::Links() const {
  const auto finished = [&](size_t rank) {
    return measuring_ && rank < members_.size() && ResultsOf(rank) != nullptr &&
           ResultsOf(rank)->measured();
  };
  std::vector<MeasuredLink> links;
  for (size_t rank = 0; rank < members_.size(); ++rank) {
    if (!finished(rank)) continue;
    for (const proto::LinkResults::Link& link : ResultsOf(rank)->links()) {
      if (finished(link.node_rank()))
        links.push_back({rank, link.node_rank(), FiguresOf(link)});
    }
  }
  return links;
}

void LinkTesting::Judge(proto::Verdict& verdict) const {
  const std::vector<MeasuredLink> links = Links();
  const LinkFindings found = FindBadLinks(links, members_.size());
  const bool has_culprits = verdict.diagnosis().has_culprits();
  // A firewall may close the agents' ports on a network that workers do not
  // use.
  const bool none_works = !links.empty() && !found.median.problem.empty();
  if (none_works && (has_culprits || members_.size() > 2)) {
    return verdict.add_notes(
        "the nodes could not connect to each other to test their links");
  }
  // A slow link stops no job, and only a dead one keeps a rank from coming.
  const auto is_cause = [&](const MeasuredLink& link) {
    return has_culprits ? !link.figures.problem.empty()
                        : LooksBroken(link.figures);
  };

  proto::Diagnosis diagnosis;
  const auto name = [&](const MeasuredLink& link, const std::string& host,
                        const std::string& other_host) {
    if (diagnosis.links_size() == kMaxLinksNamed) return;
    proto::Diagnosis::Link& named = *diagnosis.add_links();
    named.set_host(host);
    named.set_other_host(other_host);
    named.set_problem(
        Printable(DescribeLink(link.figures, found.MedianFor(link.figures))));
  };
  std::vector<const MeasuredLink*> examples(members_.size());
  for (const MeasuredLink& link : links) {
    if (is_cause(link)) examples[link.from] = examples[link.to] = &link;
  }
  for (const size_t node : found.bad_nodes) {
    if (examples[node] == nullptr) continue;
    name(*examples[node], members_[node].host, "");
    Suspect(node, "most of its links are bad");
    job_.roster.at(members_[node].id).bad_links += 2;
  }
  for (const size_t i : found.bad_links) {
    if (!is_cause(links[i])) continue;
    const auto [a, b] = std::minmax(links[i].from, links[i].to);
    name(links[i], members_[a].host, members_[b].host);
    const size_t end = EndToReplace(a, b);
    Suspect(end, absl::StrCat("its link to ", members_[a + b - end].host,
                              " is bad"));
    for (const size_t rank : {a, b})
      ++job_.roster.at(members_[rank].id).bad_links;
  }
  if (diagnosis.links().empty()) return;
  if (has_culprits) verdict.add_notes(verdict.detail());
  diagnosis.set_kind(proto::Diagnosis::BAD_LINK);
  verdict.set_detail(DiagnosisText(diagnosis));
  *verdict.mutable_diagnosis() = std::move(diagnosis);
  // They would show ranks that are not to blame.
  if (!none_works) verdict.clear_stacks();
}

}  // namespace muster
