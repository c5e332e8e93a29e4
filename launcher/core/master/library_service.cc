#include "launcher/core/master/library_service.h"

#include <numeric>
#include <vector>

namespace muster {
namespace {

RankLayout LayoutOf(const Generation& generation) {
  RankLayout layout;
  for (const Generation::Member& member : generation.members()) {
    layout.nodes.push_back({member.id, member.host, member.machine,
                            member.start.first_rank(), member.workers});
  }
  return layout;
}

std::vector<std::string> AddressesOf(const Generation& generation) {
  std::vector<std::string> addresses;
  for (const Generation::Member& member : generation.members())
    addresses.push_back(member.start.address());
  return addresses;
}

}  // namespace

LibraryService::LibraryService(JobState& job, const Generation& generation)
    : job_(job),
      round_(generation.members().front().start.round()),
      copies_keys_(
          job.key_copies &&
          CanReform(job.rules,
                    generation.members().front().start.restarts_used())),
      layout_(LayoutOf(generation)),
      meetings_(layout_, job.identity.storage,
                [this](const auto& nodes, const proto::MeetingResult& result) {
                  proto::MasterMessage message = NewReply();
                  *message.mutable_library()->mutable_meeting() = result;
                  for (const NodeId node : nodes) job_.Send(node, message);
                }),
      store_(
          job.keys, layout_.world_size(),
          [this](NodeId node, const proto::StoreToAgent& answer) {
            proto::MasterMessage& message =
                held_.emplace_back(node, NewReply()).second;
            *message.mutable_library()->mutable_store() = answer;
          },
          [this](const auto& included) { return layout_.Name(included); }),
      loops_(
          layout_,
          {.addresses = AddressesOf(generation),
           // A standing master has one id for all jobs, but a node has not.
           .seed = (job.identity.master_id * 31 + layout_.nodes[0].id) +
                   (round_ << 32),
           .history = job.history.loops,
           .send =
               [this](NodeId node, const proto::LoopDirection& direction) {
                 proto::MasterMessage message = NewReply();
                 *message.mutable_library()->mutable_loop() = direction;
                 job_.Send(node, message);
               },
           .notify = [this](const std::string& line) { job_.Notify(line); }}) {}

void LibraryService::OnRequest(const Generation::Member& from,
                               const proto::LibraryRequest& request,
                               absl::Time now) {
  if (request.round() != round_) return;
  const RankLayout::Node& node = layout_.NodeOf(from.start.first_rank());
  if (request.has_arrival()) meetings_.OnArrival(node, request.arrival());
  if (request.has_store()) store_.OnMessage(from.id, request.store());
  if (request.has_loop())
    loops_.OnReport(from.start.node_rank(), request.loop(), now);
  if (request.has_gone()) {
    const auto& named = request.gone().ranks();
    std::vector<uint32_t> ranks(named.begin(), named.end());
    std::erase_if(ranks, [&](uint32_t rank) { return !node.Has(rank); });
    OnRanksGone(ranks);
  }
  SendHeldAnswers();
}

void LibraryService::OnProgress(const Generation::Member& member) {
  if (member.outcome.succeeded()) {
    std::vector<uint32_t> ranks(member.workers);
    std::iota(ranks.begin(), ranks.end(), member.start.first_rank());
    OnRanksGone(ranks);
  }
  if (member.ended) store_.OnNodeGone(member.id);
  if (member.ended || member.outcome.succeeded())
    loops_.OnNodeGone(member.start.node_rank(), member.outcome.succeeded());
  SendHeldAnswers();
}

// All answers wait, since a read may show a write that could still be lost.
void LibraryService::SendHeldAnswers() {
  if (copies_keys_ && job_.key_copies && !job_.key_copies->Commit()) return;
  for (; !held_.empty(); held_.pop_front()) {
    job_.Send(held_.front().first, held_.front().second);
  }
}

bool LibraryService::Restore(const Record& record) {
  return record.kind == Record::Kind::kCall
             ? store_.Restore(record)
             : record.kind == Record::Kind::kMeeting &&
                   meetings_.Restore(record);
}

void LibraryService::OnRanksGone(const std::vector<uint32_t>& ranks) {
  for (const uint32_t rank : ranks) store_.OnRankGone(rank);
  meetings_.OnRanksGone(ranks);
}

proto::MasterMessage LibraryService::NewReply() const {
  proto::MasterMessage message;
  message.mutable_library()->set_round(round_);
  return message;
}

}  // namespace muster
