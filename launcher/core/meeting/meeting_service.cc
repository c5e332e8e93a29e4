#include "launcher/core/meeting/meeting_service.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/cuda_libraries.h"
#include "launcher/base/wording.h"

namespace muster {
namespace {

using proto::LibraryRequest;

// The reply must fit one frame.
constexpr size_t kMaxMeetingBytes = size_t{12} << 20;

}  // namespace

bool MeetingService::Restore(const Record& record) {
  proto::MeetingResult result;
  if (!result.ParseFromString(record.head)) return false;
  results_[{result.name(), result.group(), result.number()}] = result;
  return true;
}

void MeetingService::OnRanksGone(std::vector<uint32_t> ranks) {
  std::erase_if(ranks, [this](uint32_t r) { return !gone_.insert(r).second; });
  if (ranks.empty()) return;
  for (auto next = open_.begin(); next != open_.end();) {
    const auto open = next++;
    if (std::ranges::any_of(
            ranks, [&](uint32_t rank) { return open->second.Awaits(rank); })) {
      FailIfDeserted(open->first);
    }
  }
}

void MeetingService::OnArrival(const RankLayout::Node& from,
                               const LibraryRequest::Arrival& arrival) {
  const MeetingId key{arrival.name(), arrival.group(), arrival.number()};
  if (const auto result = results_.lower_bound(key);
      result != results_.end() && result->first == key) {
    reply_({from.id}, result->second);
    return;
  }
  auto open = open_.find(key);
  const bool is_first = open == open_.end();
  if (is_first) {
    auto members = RankSet::Decode(arrival.members(), layout_.world_size());
    if (!members) return;
    open = open_.emplace(key, Meeting{.members = *std::move(members)}).first;
  }
  Meeting& meeting = open->second;
  meeting.nodes.insert(from.id);
  for (const LibraryRequest::Attendee& attendee : arrival.attendees()) {
    if (from.Has(attendee.rank()) &&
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
               layout_.Name([&](uint32_t r) { return meeting.Awaits(r); }),
               key.name,
               Brief(absl::Milliseconds(arrival.timed_out_after_ms())))));
  } else if (is_first) {
    FailIfDeserted(key);
  }
}

void MeetingService::FailIfDeserted(const MeetingId& key) {
  const Meeting& meeting = open_.at(key);
  const auto deserted = [&](uint32_t rank) {
    return gone_.contains(rank) && meeting.Awaits(rank);
  };
  if (std::ranges::none_of(gone_, deserted)) return;
  Finish(key, absl::AbortedError(absl::StrFormat(
                  "%s ended without reaching '%s'. Every rank must make the "
                  "same calls.",
                  layout_.Name(deserted), key.name)));
}

absl::Status MeetingService::Check(const Meeting& meeting) const {
  const auto& attendees = meeting.attendees;
  std::set<int> versions;
  size_t bytes = 0;
  for (const auto& [rank, attendee] : attendees) {
    bytes += attendee.value().size();
    versions.insert(attendee.nccl_version());
    const std::string& problem = attendee.problem();
    if (problem.empty()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(layout_.Name([&](uint32_t r) {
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
                      layout_.Name([&](uint32_t r) {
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
    const RankLayout::Node& member = layout_.NodeOf(rank);
    const auto [user, fresh] = users.try_emplace({member.machine, gpu}, rank);
    if (fresh) continue;
    return absl::FailedPreconditionError(absl::StrFormat(
        "ranks %d and %d both use GPU %s on %s. Start at most one worker "
        "per GPU, and check CUDA_VISIBLE_DEVICES.",
        user->second, rank, gpu, member.host));
  }
  return absl::OkStatus();
}

void MeetingService::Finish(MeetingId key, const absl::Status& status) {
  const Meeting meeting = std::move(open_.extract(key).mapped());
  proto::MeetingResult result;
  result.set_name(key.name);
  result.set_error_code(static_cast<int>(status.code()));
  result.set_error(std::string(status.message()));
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
  // The result is saved, as the master may restart before every node has it.
  // NCCL ids are secrets, and stay off the disk.
  const bool has_ids = std::ranges::any_of(
      meeting.attendees,
      [](const auto& entry) { return entry.second.nccl_version() != 0; });
  if (storage_ != nullptr && !has_ids) {
    storage_->Write({.kind = Record::Kind::kMeeting,
                     .name = absl::StrCat(key.group, " ", key.name),
                     .head = result.SerializeAsString()});
  }
  reply_(meeting.nodes, result);
  results_[std::move(key)] = std::move(result);
}

}  // namespace muster
