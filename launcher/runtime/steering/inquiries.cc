#include "launcher/runtime/steering/inquiries.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "common/bootstrap.h"
#include "launcher/runtime/steering/rank_reports.h"

namespace muster {
namespace {

using proto::SteeringReply;

constexpr absl::Duration kReaderLifetime = absl::Seconds(30);
constexpr size_t kMaxReaders = 256;
constexpr size_t kMaxStackRequests = 16;

SteeringReply Refusal(const std::string& reason) {
  SteeringReply reply;
  reply.set_refusal(reason);
  return reply;
}

}  // namespace

Inquiries::Inquiries(Loop& loop, uint64_t node_id, WatchedWorkers& workers,
                     const Environment& environment,
                     const std::vector<std::string>& virtual_gpus, Send send)
    : loop_(loop),
      node_id_(node_id),
      workers_(workers),
      environment_(environment),
      virtual_gpus_(virtual_gpus),
      send_(std::move(send)),
      reader_timer_(loop, [this] { ForgetSilentReaders(); }) {}

void Inquiries::Answer(const proto::RoutedRequest& routed) {
  proto::SteeringRequest request;
  if (!request.ParseFromString(routed.body())) return;
  const ReaderId id = {routed.link(), routed.asker(), request.tag()};
  const Reply reply = [this, id](SteeringReply answer) {
    answer.set_tag(std::get<2>(id));
    answer.set_node(node_id_);
    proto::RoutedRequest back;
    back.set_link(std::get<0>(id));
    back.set_asker(std::get<1>(id));
    back.set_body(answer.SerializeAsString());
    send_(back);
  };

  const Inquiry& inquiry = request.inquiry();
  auto ranks = RankSet::Decode(inquiry.only_ranks(), kMaxWorldSize);
  if (!ranks) return reply(Refusal("the list of ranks is invalid."));
  if (inquiry.has_ranks()) {
    ReportRanks(loop_, workers_, environment_, virtual_gpus_,
                [reply](SteeringReply::Ranks reports) {
                  SteeringReply answer;
                  *answer.mutable_ranks() = std::move(reports);
                  reply(std::move(answer));
                });
  } else if (!workers_.AreOurChildren()) {
    reply(
        Refusal("muster did not start this job's workers, so it cannot reach "
                "them or their output. Start the job with `muster run`."));
  } else if (inquiry.has_signal()) {
    Signal(inquiry.signal().number(), *ranks, reply);
  } else if (inquiry.has_logs()) {
    ReadLogs(id, inquiry.logs(), *std::move(ranks), reply);
  } else if (!inquiry.has_stacks()) {
    reply(Refusal("the request does not say what it asks for."));
  } else if (stack_requests_.size() == kMaxStackRequests) {
    reply(Refusal(
        "too many requests for stacks are waiting. Try again shortly."));
  } else {
    stack_requests_.emplace_back(*std::move(ranks), reply);
    if (stack_requests_.size() == 1) TakeNextStacks();
  }
}

void Inquiries::Signal(int signal, const RankSet& ranks, const Reply& reply) {
  if (signal <= 0 || signal >= NSIG) {
    return reply(Refusal("there is no such signal."));
  }
  SteeringReply answer;
  SteeringReply::Signalled& signalled = *answer.mutable_signalled();
  const auto generation = workers_.watched();
  for (uint32_t local = 0; local < generation->workers.size(); ++local) {
    const uint32_t rank = generation->workers[local].rank;
    if (!ranks.Contains(rank) || workers_.PidOf(local) == 0) continue;
    workers_.SignalWorker(local, signal);
    signalled.add_ranks(rank);
  }
  reply(std::move(answer));
}

void Inquiries::TakeNextStacks() {
  std::map<uint32_t, pid_t> pids;
  const auto generation = workers_.watched();
  for (uint32_t local = 0; local < generation->workers.size(); ++local) {
    const uint32_t rank = generation->workers[local].rank;
    const pid_t pid = workers_.PidOf(local);
    if (pid != 0 && stack_requests_.front().first.Contains(rank)) {
      pids[rank] = pid;
    }
  }
  workers_.TakeStacks(pids, [this](const auto& stacks) {
    SteeringReply answer;
    answer.mutable_stacks()->mutable_stacks()->Add(stacks.begin(),
                                                   stacks.end());
    stack_requests_.front().second(std::move(answer));
    stack_requests_.pop_front();
    if (!stack_requests_.empty()) TakeNextStacks();
  });
}

void Inquiries::ReadLogs(const ReaderId& id, const Inquiry::Logs& request,
                         RankSet ranks, const Reply& reply) {
  if (const auto known = readers_.find(id); known != readers_.end()) {
    known->second.last_heard = MonotonicNow();
    return known->second.logs->Confirm(request.confirmed());
  }
  if (readers_.size() >= kMaxReaders) {
    std::erase_if(readers_,
                  [](const auto& entry) { return entry.second.logs->done(); });
  }
  if (readers_.size() >= kMaxReaders) {
    return reply(
        Refusal("too many commands are reading this node's logs. Stop one."));
  }
  OnGeneration();
  Reader& reader = readers_[id];
  reader.last_heard = MonotonicNow();
  reader.logs = std::make_unique<LogReader>(
      loop_, request, std::move(ranks), [reply](SteeringReply::Logs logs) {
        SteeringReply answer;
        *answer.mutable_logs() = std::move(logs);
        reply(std::move(answer));
      });
  if (request.follow()) {
    // An empty first reply lets the reader tell silent ranks from an absent
    // node.
    SteeringReply admitted;
    admitted.mutable_logs();
    reply(std::move(admitted));
  }
  reader.logs->Add(*followed_);
  if (!reader_timer_.active()) reader_timer_.Start(kReaderLifetime);
}

void Inquiries::OnGeneration() {
  if (followed_ == workers_.watched()) return;
  followed_ = workers_.watched();
  WatchOutput();
  for (const auto& [id, reader] : readers_) {
    if (reader.logs->follows()) reader.logs->Add(*followed_);
  }
}

void Inquiries::OnWorkerExit() {
  if (readers_.empty() ||
      !std::ranges::all_of(followed_->workers, [](const WatchedWorker& worker) {
        return worker.exit_status.has_value();
      })) {
    return;
  }
  for (const auto& [id, reader] : readers_) reader.logs->Flush();
}

void Inquiries::OnNewStream() {
  std::erase_if(readers_,
                [](const auto& entry) { return entry.second.logs->follows(); });
}

// Output is forwarded at once, so that a worker's last lines are sent before
// its exit is reported.
void Inquiries::WatchOutput() {
  for (const WatchedWorker& worker : followed_->workers) {
    for (const auto& backlog : worker.output) {
      if (!backlog) continue;
      backlog->Watch([this] {
        for (const auto& [id, reader] : readers_) reader.logs->Pump();
      });
    }
  }
}

void Inquiries::ForgetSilentReaders() {
  const absl::Time now = MonotonicNow();
  std::erase_if(readers_, [now](const auto& entry) {
    return now - entry.second.last_heard >= kReaderLifetime;
  });
  if (!readers_.empty()) reader_timer_.Start(kReaderLifetime / 4);
}

}  // namespace muster
