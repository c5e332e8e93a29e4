#include "launcher/core/master/exchange.h"

#include <algorithm>
#include <numeric>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/cuda_libraries.h"
#include "common/host_list.h"
#include "launcher/base/wording.h"
#include "launcher/core/kv/key_service.h"

namespace muster {
namespace {

using proto::ExchangeReply;
using proto::ExchangeRequest;

// The reply must fit one frame.
constexpr size_t kMaxMeetingBytes = size_t{12} << 20;

bool Owns(const Generation::Member& member, uint32_t rank) {
  return rank >= member.start.first_rank() &&
         rank - member.start.first_rank() < member.workers;
}

}  // namespace

Exchange::Exchange(const Generation& generation, KeyTable& keys, Reply reply)
    : generation_(generation),
      storage_(keys.storage()),
      reply_(std::move(reply)),
      store_(std::make_unique<KeyService>(
          keys, generation.members().front().start.world_size(),
          [this](NodeId node, const proto::StoreToAgent& message) {
            proto::MasterMessage carrier;
            *carrier.mutable_exchange() =
                NewReply(ExchangeReply::STORE, "", absl::OkStatus());
            carrier.mutable_exchange()->set_value(message.SerializeAsString());
            reply_(node, carrier);
          },
          [this](const auto& included) { return Name(included); })) {}

Exchange::~Exchange() = default;

void Exchange::OnRequest(const Generation::Member& from,
                         const ExchangeRequest& request) {
  if (request.round() != from.start.round()) return;
  if (request.has_arrival()) OnArrival(from, request.arrival());
  if (proto::StoreToMaster message;
      request.has_store() && message.ParseFromString(request.store())) {
    store_->OnMessage(from.id, std::move(message));
  }
  if (request.has_gone()) {
    std::vector<uint32_t> ranks;
    for (const uint32_t rank : request.gone().ranks()) {
      if (Owns(from, rank)) ranks.push_back(rank);
    }
    NoteGone(std::move(ranks));
  }
}

void Exchange::OnNodeDone(const Generation::Member& member) {
  std::vector<uint32_t> ranks(member.workers);
  std::iota(ranks.begin(), ranks.end(), member.start.first_rank());
  NoteGone(std::move(ranks));
}

void Exchange::OnNodeEnded(NodeId node) { store_->OnNodeGone(node); }

bool Exchange::Restore(const Record& record) {
  if (record.kind == Record::Kind::kCall) return store_->Restore(record);
  ExchangeReply result;
  if (record.kind != Record::Kind::kMeeting ||
      !result.ParseFromString(record.head))
    return false;
  *results_[{result.name(), result.group(), result.number()}]
       .mutable_exchange() = result;
  return true;
}

void Exchange::NoteGone(std::vector<uint32_t> ranks) {
  std::erase_if(ranks, [this](uint32_t r) { return !gone_.insert(r).second; });
  if (ranks.empty()) return;
  for (const uint32_t rank : ranks) store_->OnRankGone(rank);
  for (auto next = open_.begin(); next != open_.end();) {
    const auto open = next++;
    if (std::ranges::any_of(
            ranks, [&](uint32_t rank) { return open->second.Awaits(rank); })) {
      FailIfDeserted(open->first);
    }
  }
}

void Exchange::OnArrival(const Generation::Member& from,
                         const ExchangeRequest::Arrival& arrival) {
  const MeetingKey key{arrival.name(), arrival.group(), arrival.number()};
  if (const auto result = results_.lower_bound(key);
      result != results_.end() && result->first == key) {
    reply_(from.id, result->second);
    return;
  }
  auto open = open_.find(key);
  const bool is_first = open == open_.end();
  if (is_first) {
    auto members = RankSet::Decode(arrival.members(), from.start.world_size());
    if (!members) return;
    open = open_.emplace(key, Meeting{.members = *std::move(members)}).first;
  }
  Meeting& meeting = open->second;
  meeting.nodes.insert(from.id);
  for (const ExchangeRequest::Attendee& attendee : arrival.attendees()) {
    if (Owns(from, attendee.rank()) &&
        meeting.members.Contains(attendee.rank())) {
      meeting.attendees[attendee.rank()] = attendee;
    }
  }

  if (meeting.attendees.size() == meeting.members.size()) {
    Finish(key, Check(meeting));
  } else if (arrival.timed_out_after_ms() > 0) {
    Finish(key,
           absl::DeadlineExceededError(absl::StrFormat(
               "%s did not reach '%s' within %s. Check that every rank makes "
               "the same calls, or raise the timeout.",
               Name([&](uint32_t r) { return meeting.Awaits(r); }), key.name,
               Brief(absl::Milliseconds(arrival.timed_out_after_ms())))));
  } else if (is_first) {
    FailIfDeserted(key);
  }
}

void Exchange::FailIfDeserted(const MeetingKey& key) {
  const Meeting& meeting = open_.at(key);
  const auto deserted = [&](uint32_t rank) {
    return gone_.contains(rank) && meeting.Awaits(rank);
  };
  if (std::ranges::none_of(gone_, deserted)) return;
  Finish(key, absl::AbortedError(absl::StrFormat(
                  "%s ended without reaching '%s'. Every rank must make the "
                  "same calls.",
                  Name(deserted), key.name)));
}

absl::Status Exchange::Check(const Meeting& meeting) const {
  const auto& attendees = meeting.attendees;
  std::set<int> versions;
  size_t bytes = 0;
  for (const auto& [rank, attendee] : attendees) {
    bytes += attendee.value().size();
    versions.insert(attendee.nccl_version());
    const std::string& problem = attendee.problem();
    if (problem.empty()) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        Name([&](uint32_t r) {
          return attendees.contains(r) && attendees.at(r).problem() == problem;
        }),
        ": ", problem));
  }
  if (bytes > kMaxMeetingBytes) {
    return absl::ResourceExhaustedError(
        "The ranks brought more than 12 MiB to compare. Use MUSTER_CHECK on a "
        "smaller job.");
  }
  if (versions.size() > 1) {
    const auto name_users = [&](std::string* out, int version) {
      absl::StrAppend(out, NcclVersionText(version), " in ",
                      Name([&](uint32_t r) {
                        return attendees.contains(r) &&
                               attendees.at(r).nccl_version() == version;
                      }));
    };
    return absl::FailedPreconditionError(absl::StrCat(
        "NCCL versions differ: ", absl::StrJoin(versions, "; ", name_users),
        ". All ranks must load the same version."));
  }
  absl::flat_hash_map<std::pair<std::string_view, std::string_view>, uint32_t>
      users;
  for (const auto& [rank, attendee] : attendees) {
    const std::string& gpu = attendee.gpu();
    if (gpu.empty()) continue;
    const Generation::Member& member = *std::ranges::partition_point(
        generation_.members(), [&](const Generation::Member& node) {
          return node.start.first_rank() + node.workers <= rank;
        });
    const auto [user, fresh] = users.try_emplace({member.machine, gpu}, rank);
    if (fresh) continue;
    return absl::FailedPreconditionError(absl::StrFormat(
        "ranks %d and %d both use GPU %s on %s. Start at most one worker "
        "per GPU, and check CUDA_VISIBLE_DEVICES.",
        user->second, rank, gpu, member.host));
  }
  return absl::OkStatus();
}

void Exchange::Finish(MeetingKey key, const absl::Status& status) {
  const Meeting meeting = std::move(open_.extract(key).mapped());
  proto::MasterMessage message;
  ExchangeReply& result = *message.mutable_exchange();
  result = NewReply(ExchangeReply::MEETING, key.name, status);
  result.set_group(key.group);
  result.set_number(key.number);
  if (status.ok()) {
    for (const auto& [rank, attendee] : meeting.attendees) {
      if (!attendee.value().empty()) result.add_values(attendee.value());
    }
    // Everyone has been here, so nobody still waits for an earlier one.
    results_.erase(results_.lower_bound({key.name, key.group, 0}),
                   results_.lower_bound(key));
  }
  // A restart may come before every node has it. NCCL ids stay off the disk.
  const bool has_ids = std::ranges::any_of(
      meeting.attendees,
      [](const auto& entry) { return entry.second.nccl_version() != 0; });
  if (storage_ != nullptr && !has_ids) {
    storage_->Write({.kind = Record::Kind::kMeeting,
                     .name = absl::StrCat(key.group, " ", key.name),
                     .head = result.SerializeAsString()});
  }
  for (const NodeId node : meeting.nodes) reply_(node, message);
  results_[std::move(key)] = std::move(message);
}

std::string Exchange::Name(
    const std::function<bool(uint32_t rank)>& included) const {
  std::vector<uint32_t> ranks;
  std::vector<std::string> hosts;
  for (const Generation::Member& member : generation_.members()) {
    for (uint32_t i = 0; i < member.workers; ++i) {
      if (!included(member.start.first_rank() + i)) continue;
      ranks.push_back(member.start.first_rank() + i);
      if (hosts.empty() || hosts.back() != member.host)
        hosts.push_back(member.host);
    }
  }
  return absl::StrCat(Ranks(BriefNumbers(ranks)), " on ", BriefHosts(hosts));
}

ExchangeReply Exchange::NewReply(ExchangeReply::Kind kind,
                                 const std::string& name,
                                 const absl::Status& status) const {
  ExchangeReply reply;
  reply.set_round(generation_.members().front().start.round());
  reply.set_kind(kind);
  reply.set_name(name);
  reply.set_error_code(static_cast<int>(status.code()));
  reply.set_error(std::string(status.message()));
  return reply;
}

}  // namespace muster
