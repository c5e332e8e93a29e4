#include "worker/store/held_entries.h"

#include <pthread.h>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "common/store_rules.h"

namespace muster::worker {
namespace {

using proto::StoreReply;
using proto::StoreRequest;

// Nobody else writes during a call, so one version is enough.
constexpr uint64_t kVersionOfAll = 1;

}  // namespace

HeldEntries& HeldEntries::OfThisProcess() {
  static HeldEntries* const entries = [] {
    const auto unlock = [] { OfThisProcess().mutex_.unlock(); };
    pthread_atfork([] { OfThisProcess().mutex_.lock(); }, unlock, unlock);
    return new HeldEntries;
  }();
  return *entries;
}

absl::Status HeldEntries::MoveTo(KeyClient& store) {
  for (const auto& [names, entry] : entries_) {
    StoreRequest key;
    key.set_category(names.first);
    key.set_name(names.second);
    key.set_for_job(entry.for_job);
    if (entry.merge == Entry::Merge::kAdd) {
      ASSIGN_OR_RETURN(const int64_t amount, SumFor(key, entry.value));
      key.set_amount(amount);
      RETURN_IF_ERROR(store.Do(StoreRequest::ADD, key).status());
    } else {
      if (entry.merge == Entry::Merge::kYield) key.set_if_version(0);
      RETURN_IF_ERROR(store.Set(key, entry.value).status());
    }
  }
  entries_.clear();
  return absl::OkStatus();
}

absl::StatusOr<StoreReply> HeldEntries::Ask(StoreRequest request) {
  const auto entry = entries_.find({request.category(), request.name()});
  const bool exists = entry != entries_.end();
  StoreReply reply;
  switch (request.operation()) {
    case StoreRequest::SET:
      if (request.has_if_version() && (request.if_version() != 0) != exists)
        return reply;
      if (request.size() <= kInlineBytes) return Write(request, request.data());
      upload_ = std::move(request);
      uploaded_.clear();
      uploaded_.reserve(upload_.size());
      reply.set_call(1);
      return reply;
    case StoreRequest::WRITE_PIECE:
      uploaded_ += request.data();
      if (uploaded_.size() == upload_.size())
        return Write(upload_, std::exchange(uploaded_, {}));
      reply.set_call(1);
      return reply;
    case StoreRequest::GET:
      if (!exists && request.wait()) {
        return absl::FailedPreconditionError(absl::StrCat(
            "This process is not in a job, so it cannot wait for the ",
            DescribeKey(request.category(), request.name()),
            ". Call muster_init() first."));
      }
      if (!exists) return NoSuchKey(request.category(), request.name());
      if (request.has_if_size() &&
          request.if_size() != entry->second.value.size())
        return reply;
      reply.set_yes(true);
      reply.set_version(kVersionOfAll);
      reply.set_size(entry->second.value.size());
      reply.set_data(entry->second.value);
      return reply;
    case StoreRequest::ADD:
      return Sum(request);
    case StoreRequest::DELETE:
      if (exists) entries_.erase(entry);
      reply.set_yes(exists);
      return reply;
    default:
      return Page(request);
  }
}

StoreReply HeldEntries::Write(const StoreRequest& request, std::string value) {
  Entry& entry = entries_[{request.category(), request.name()}];
  const bool create_only =
      request.has_if_version() && request.if_version() == 0;
  entry = {.value = std::move(value),
           .merge = create_only ? Entry::Merge::kYield : Entry::Merge::kReplace,
           .for_job = entry.for_job || request.for_job()};
  StoreReply reply;
  reply.set_yes(true);
  return reply;
}

absl::StatusOr<StoreReply> HeldEntries::Sum(const StoreRequest& request) {
  Entry& entry =
      entries_
          .try_emplace({request.category(), request.name()},
                       Entry{.value = "0", .merge = Entry::Merge::kAdd})
          .first->second;
  ASSIGN_OR_RETURN(const int64_t sum, SumFor(request, entry.value));
  entry.value = absl::StrCat(sum);
  entry.for_job = entry.for_job || request.for_job();
  StoreReply reply;
  reply.set_number(sum);
  return reply;
}

StoreReply HeldEntries::Page(const StoreRequest& request) {
  StoreReply page;
  page.set_yes(true);
  auto next = entries_.lower_bound({request.category(), request.name()});
  while (next != entries_.end() && next->first.first == request.category() &&
         next->first.second.starts_with(request.name())) {
    page.add_names(next->first.second);
    next = request.operation() == StoreRequest::DELETE_PREFIX
               ? entries_.erase(next)
               : std::next(next);
  }
  page.set_number(page.names_size());
  return page;
}

}  // namespace muster::worker
