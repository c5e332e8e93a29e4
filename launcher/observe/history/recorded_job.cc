#include "launcher/observe/history/recorded_job.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/bootstrap.h"
#include "launcher/base/wording.h"
#include "launcher/observe/account_text.h"

namespace muster {
namespace {

using proto::JobRecord;
using proto::Verdict;
using State = RecordedJob::State;

// A century, which keeps every sum far from overflowing.
constexpr int64_t kMaxUs = int64_t{100} * 365 * 86'400 * 1'000'000;

bool HasMastersEnd(const JobRecord& record) {
  return record.timeline().ended() && !record.gave_up();
}

// A node that gave up counts only until another has seen the job go on.
auto Merit(const RecordCopy& copy) {
  const proto::Timeline& timeline = copy.record->timeline();
  return std::tuple(HasMastersEnd(*copy.record),
                    timeline.omitted() + timeline.generations_size(),
                    timeline.age_us());
}

// Of nodes that have all given up, a spare knows least, however late it did.
const RecordCopy& Best(const std::vector<RecordCopy>& copies) {
  const RecordCopy& best = *std::ranges::max_element(copies, {}, Merit);
  if (!best.record->gave_up()) return best;
  return *std::ranges::max_element(copies, {}, [](const RecordCopy& copy) {
    const auto [has_end, generations, age] = Merit(copy);
    const JobRecord& record = *copy.record;
    return std::tuple(generations,
                      record.gave_up() && record.writer().was_member(), age);
  });
}

// For all that is known, snapshots in memory went with the record's writers.
void EndWithoutVerdict(proto::Timeline& timeline, const char* reason) {
  timeline.set_ended(true);
  if (timeline.generations().empty()) return;
  auto& last = *timeline.mutable_generations()->rbegin();
  if (last.has_ended_at_us()) return;
  last.set_ended_at_us(timeline.age_us() - last.started_us());
  last.mutable_progress()->set_saved_step(last.progress().checkpoint_step());
  if (last.has_stop_at_us()) return;
  last.set_stop_at_us(last.ended_at_us());
  last.set_failed_at_us(last.ended_at_us());
  last.set_cause(Verdict::MASTER_LOST);
  last.set_reason(reason);
}

// A spare does not see the workers end when the master is lost.
void AdoptOrphan(proto::Timeline& timeline, const proto::Timeline& other) {
  if (timeline.generations().empty() || other.generations().empty()) return;
  auto& last = *timeline.mutable_generations()->rbegin();
  const auto& theirs = *other.generations().rbegin();
  if (!last.has_ended_at_us() && theirs.orphaned() &&
      theirs.number() == last.number()) {
    last = theirs;
  }
}

RecordedJob Merge(const std::vector<RecordCopy>& copies) {
  const RecordCopy& best = Best(copies);
  RecordedJob job{.record = *best.record};
  std::map<std::pair<uint32_t, bool>, const Verdict*> verdicts;
  std::map<uint32_t, const proto::Placement*> placements;
  for (const RecordCopy& copy : copies) {
    AdoptOrphan(*job.record.mutable_timeline(), copy.record->timeline());
    for (const Verdict& verdict : copy.record->verdicts()) {
      if (!verdict.final() || &copy == &best)
        verdicts[{verdict.generation(), verdict.final()}] = &verdict;
    }
    for (const proto::Placement& placement : copy.record->placements())
      placements[placement.generation()] = &placement;
  }
  job.record.clear_verdicts();
  job.record.clear_placements();
  for (const auto& [key, verdict] : verdicts)
    *job.record.add_verdicts() = *verdict;
  for (const auto& [number, placement] : placements)
    AddPlacement(job.record, *placement);

  if (job.FinalVerdict() != nullptr) {
    job.state = State::kEnded;
  } else if (std::ranges::none_of(copies, &RecordCopy::writer_is_alive)) {
    const bool left = job.record.writer().next_unix_us() == 0;
    job.state = left ? State::kLeft : State::kCutOff;
    EndWithoutVerdict(*job.record.mutable_timeline(), "the record ends here");
  }
  return job;
}

bool IsPlausible(const proto::Account& account) {
  const auto fits = [](int64_t us) { return us >= 0 && us <= kMaxUs; };
  return account.us_size() <= proto::Account::Part_ARRAYSIZE &&
         std::ranges::all_of(account.us(), fits) &&
         fits(account.unconfirmed_us()) && fits(account.lost_us());
}

bool IsPlausible(const proto::Timeline::Generation& generation) {
  const auto fits = [](int64_t us) { return us >= -kMaxUs && us <= kMaxUs; };
  const proto::Progress& progress = generation.progress();
  return generation.world_size() <= kMaxWorldSize &&
         std::ranges::all_of(
             std::initializer_list<int64_t>{
                 generation.started_us(), generation.failed_at_us(),
                 generation.stop_at_us(), generation.ended_at_us(),
                 progress.opened_at_us(), progress.began_at_us(),
                 progress.latest_at_us(), progress.left_at_us(),
                 progress.saving_us(), progress.restoring_us(),
                 progress.unknown_us(), progress.usual_step_us(),
                 progress.stopped_at_us(), progress.ended_at_us()},
             fits) &&
         std::ranges::all_of(progress.marks(), fits,
                             &proto::Progress::Mark::stepping_us);
}

}  // namespace

std::string RecordedJob::Name() const {
  return RunName(record.timeline().id());
}

std::string RecordedJob::Outcome() const {
  const Verdict* verdict = FinalVerdict();
  if (verdict == nullptr) {
    return state == State::kRunning  ? "running"
           : state == State::kCutOff ? "cut_off"
                                     : "unknown";
  }
  switch (verdict->cause()) {
    case Verdict::SUCCEEDED:
      return "succeeded";
    case Verdict::HUNG:
      return "hung";
    case Verdict::NOT_FORMED:
      return "not_formed";
    case Verdict::WORKER_FAILED:
    case Verdict::NODE_LOST:
    case Verdict::MASTER_LOST:
      return "failed";
    default:
      return "stopped";
  }
}

std::string RecordedJob::ShortId() const {
  return record.job_id() == "none" ? "" : ShortJobId(record.job_id());
}

uint32_t RecordedJob::Restarts() const {
  const proto::Timeline& timeline = record.timeline();
  return std::max(timeline.omitted() + timeline.generations_size(), 1U) - 1;
}

std::string RecordedJob::Command() const {
  if (record.command().empty()) return shown_command;
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || c < 0 ||
           std::string_view("%+,-./:=@_").find(c) != std::string_view::npos;
  };
  return Printable(absl::StrJoin(
      record.command(), " ", [&](std::string* out, const std::string& word) {
        if (!word.empty() && std::ranges::all_of(word, is_plain))
          return absl::StrAppend(out, word);
        absl::StrAppend(out, "'", absl::StrReplaceAll(word, {{"'", "'\\''"}}),
                        "'");
      }));
}

absl::Time RecordedJob::TimeAt(int64_t age_us) const {
  return absl::FromUnixMicros(record.timeline().began_unix_us()) +
         absl::Microseconds(age_us);
}

const Verdict* RecordedJob::FinalVerdict() const {
  const auto found = std::ranges::find_if(record.verdicts(), &Verdict::final);
  return found == record.verdicts().end() ? nullptr : &*found;
}

// A final verdict that comes between generations has the last one's number.
const Verdict* RecordedJob::VerdictOf(
    const proto::Timeline::Generation& generation) const {
  const auto found =
      std::ranges::find_if(record.verdicts(), [&](const Verdict& verdict) {
        return generation.has_ended_at_us() &&
               verdict.job_age_us() ==
                   generation.started_us() + generation.ended_at_us();
      });
  return found == record.verdicts().end() ? nullptr : &*found;
}

const proto::Placement* RecordedJob::PlacementOf(uint32_t generation) const {
  const proto::Placement* found = nullptr;
  for (const proto::Placement& placement : record.placements()) {
    if (placement.generation() <= generation) found = &placement;
  }
  return found;
}

std::vector<RecordedJob> MergeRecords(const std::vector<RecordCopy>& copies) {
  std::map<uint64_t, std::vector<RecordCopy>> by_run;
  for (const RecordCopy& copy : copies)
    by_run[copy.record->timeline().id()].push_back(copy);
  std::vector<RecordedJob> jobs;
  jobs.reserve(by_run.size());
  for (const auto& [id, of_run] : by_run) jobs.push_back(Merge(of_run));
  std::ranges::stable_sort(jobs, {}, &RecordedJob::LatestTime);
  return jobs;
}

absl::StatusOr<const RecordedJob*> ChooseRecordedJob(
    const std::vector<RecordedJob>& jobs, const std::string& wanted) {
  std::map<std::string, const RecordedJob*> by_start;
  for (auto job = jobs.rbegin(); job != jobs.rend(); ++job) {
    const std::string& id = job->record.job_id();
    if (wanted.empty()) {
      if (job->state != State::kRunning) return &*job;
    } else if (job->Name() == wanted || id == wanted) {
      return &*job;
    } else if (job->Name().starts_with(wanted)) {
      by_start.emplace(job->Name(), &*job);
    } else if (id.starts_with(wanted)) {
      by_start.emplace(id, &*job);
    }
  }
  if (wanted.empty() && !jobs.empty()) return &jobs.back();
  if (by_start.size() == 1) return by_start.begin()->second;
  if (by_start.empty()) {
    return absl::NotFoundError(absl::StrFormat(
        "there is no record of a job '%s'. `muster history` lists those that "
        "there are.",
        wanted));
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "'%s' is the start of %d jobs, such as %s and %s. Give more of it.",
      wanted, by_start.size(), by_start.begin()->first,
      by_start.rbegin()->first));
}

void AddPlacement(JobRecord& record, const proto::Placement& placement) {
  if (!record.placements().empty()) {
    const proto::Placement& last = *record.placements().rbegin();
    if (std::ranges::equal(last.hosts(), placement.hosts()) &&
        std::ranges::equal(last.workers(), placement.workers())) {
      return;
    }
  }
  *record.add_placements() = placement;
}

void TrimRecord(JobRecord& record, size_t max_bytes) {
  auto& verdicts = *record.mutable_verdicts();
  auto& placements = *record.mutable_placements();
  const auto& generations = record.timeline().generations();
  const uint32_t first = generations.empty() ? 0 : generations[0].number();
  while (verdicts.size() > 1 && verdicts[0].generation() < first)
    verdicts.DeleteSubrange(0, 1);
  while (placements.size() > 1 && placements[1].generation() <= first)
    placements.DeleteSubrange(0, 1);
  while (record.ByteSizeLong() > max_bytes) {
    const bool verdict_is_older =
        verdicts.size() > 1 &&
        (placements.size() < 2 ||
         verdicts[0].generation() < placements[1].generation());
    if (verdict_is_older) {
      verdicts.DeleteSubrange(0, 1);
    } else if (!placements.empty()) {
      placements.DeleteSubrange(0, 1);
    } else {
      return;
    }
  }
}

bool IsPlausible(const JobRecord& record) {
  const proto::Timeline& timeline = record.timeline();
  const auto is_whole = [](const proto::Placement& placement) {
    uint64_t ranks = 0;
    for (const uint32_t workers : placement.workers()) ranks += workers;
    return placement.hosts_size() == placement.workers_size() &&
           ranks <= kMaxWorldSize;
  };
  return timeline.id() != 0 && timeline.age_us() >= 0 &&
         timeline.age_us() <= kMaxUs &&
         IsPlausible(timeline.omitted_account()) &&
         std::ranges::all_of(
             timeline.generations(),
             [](const auto& one) { return IsPlausible(one); }) &&
         std::ranges::all_of(
             record.verdicts(),
             [](const Verdict& one) { return IsPlausible(one.account()); }) &&
         std::ranges::all_of(record.placements(), is_whole);
}

}  // namespace muster
