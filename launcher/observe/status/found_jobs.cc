#include "launcher/observe/status/found_jobs.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "launcher/base/wording.h"
#include "launcher/observe/status/job_status.h"
#include "launcher/observe/status/status_screen.h"

namespace muster::remote_control {
namespace {

using Jobs = std::vector<const FoundJob*>;

template <typename Predicate>
Jobs Select(const FoundJobs& found, Predicate wanted) {
  Jobs jobs;
  for (const FoundJob& job : found.jobs) {
    if (wanted(job)) jobs.push_back(&job);
  }
  return jobs;
}

bool Answered(const FoundJob& job) { return !job.id.empty(); }
bool IsLocal(const FoundJob* job) { return !job->pids.empty(); }

Row RowOf(const FoundJob& job) {
  Row row = {{Answered(job) ? ShortJobId(job.id) : "?"},
             {job.pids.empty() ? "-" : absl::StrCat(job.pids[0])}};
  if (job.view.ok()) {
    const proto::JobView& view = *job.view;
    row.insert(
        row.end(),
        {{NameOf(view.state()), ColourOf(view.state())},
         {Brief(
             absl::Floor(absl::Microseconds(view.age_us()), absl::Seconds(1)))},
         {view.spares() == 0
              ? absl::StrCat(view.members())
              : absl::StrCat(view.members(), "+", view.spares())},
         {absl::StrCat(view.world_size())},
         {absl::StrCat(view.restarts_used(), "/", view.max_restarts())}});
  } else {
    row.push_back({Answered(job) ? "no master" : "no answer", Colour::kRed});
    row.insert(row.end(), 4, {"-"});
  }
  row.push_back({job.command});
  return row;
}

Lines Table(const Jobs& jobs, const Screen& screen) {
  std::vector<Row> rows = {Headings(
      {"JOB", "PID", "STATE", "AGE", "NODES", "RANKS", "RESTARTS", "COMMAND"})};
  for (const FoundJob* job : jobs) rows.push_back(RowOf(*job));
  if (std::ranges::none_of(jobs, IsLocal)) {
    for (Row& row : rows) {
      row.pop_back();
      row.erase(row.begin() + 1);
    }
  }
  return LayOut(std::move(rows), screen);
}

absl::Status MustChoose(const std::string& problem, const Jobs& jobs) {
  const bool has_pids = std::ranges::any_of(jobs, IsLocal);
  return absl::InvalidArgumentError(
      absl::StrCat(problem, ". Choose with --job", has_pids ? " or --pid" : "",
                   ":\n", JoinLines(Table(jobs, Screen()))));
}

absl::StatusOr<const FoundJob*> ChooseById(const FoundJobs& found,
                                           const std::string& id,
                                           Intent intent) {
  Jobs jobs = Select(found, [&](const FoundJob& job) { return job.id == id; });
  if (jobs.empty()) {
    jobs = Select(found,
                  [&](const FoundJob& job) { return job.id.starts_with(id); });
  }
  if (jobs.size() > 1) {
    return MustChoose(absl::StrFormat("'%s' fits %d jobs", id, jobs.size()),
                      jobs);
  }
  const std::string missing =
      absl::StrFormat("there is no job '%s' %s.", id, found.place);
  if (jobs.empty()) {
    const bool all_answered = std::ranges::all_of(found.jobs, Answered);
    return absl::NotFoundError(absl::StrCat(
        missing, all_answered ? "" : " Some muster processes did not answer.",
        " `muster status` lists the jobs."));
  }
  // A prefix of a user-given id is not enough to change a job. Otherwise, once
  // job1 has ended, `muster stop --job job1` would stop job10.
  if (intent == Intent::kChange && jobs[0]->id != id &&
      !IsGeneratedJobId(jobs[0]->id)) {
    return absl::NotFoundError(absl::StrFormat(
        "%s If you mean %s, give its whole id.", missing, jobs[0]->id));
  }
  return jobs[0];
}

}  // namespace

absl::StatusOr<const FoundJob*> ChooseJob(const FoundJobs& found,
                                          const std::string& id,
                                          Intent intent) {
  if (found.jobs.empty()) {
    return absl::NotFoundError(
        found.has_standing_master
            ? absl::StrCat("the standing master ", found.place, " has no job.")
            : absl::StrCat("you have no job ", found.place,
                           ". For one elsewhere, give --endpoint. For "
                           "another user's, run this as that user."));
  }
  if (!id.empty()) return ChooseById(found, id, intent);

  const Jobs all = Select(found, [](const FoundJob&) { return true; });
  const Jobs answered = Select(found, Answered);
  if (intent == Intent::kInspect && answered.size() == 1) return answered[0];
  if (all.size() > 1) {
    return MustChoose(absl::StrFormat("there %s %d jobs %s",
                                      answered == all ? "are" : "may be",
                                      all.size(), found.place),
                      all);
  }
  if (intent == Intent::kChange && all[0]->listed && !IsLocal(all[0])) {
    return MustChoose("the standing master's only job may not be yours", all);
  }
  return all[0];
}

bool ShouldListJobs(const FoundJobs& found) {
  return found.has_standing_master ||
         (found.jobs.size() > 1 && Select(found, Answered).size() != 1);
}

Lines JobList(const FoundJobs& found, const Screen& screen) {
  if (found.jobs.empty()) return {absl::StrCat("no jobs ", found.place)};
  return Table(Select(found, [](const FoundJob&) { return true; }), screen);
}

}  // namespace muster::remote_control
