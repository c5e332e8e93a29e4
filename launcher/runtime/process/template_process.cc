#include "launcher/runtime/process/template_process.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"

namespace muster {
namespace {

using proto::KeeperEvent;

// sitecustomize.py and _muster_warm/wire.py know these too. The descriptor has
// the number of the PMI socket, which no file of the import can then take.
constexpr int kControlFd = 40;
constexpr char kTrialCode[] = "raise SystemExit(97)  # muster's template";
constexpr int kHookNotLoaded = 97;
constexpr size_t kLearntSetting = 2;
constexpr absl::string_view kSeparator("\0", 1);

constexpr absl::Duration kTimePerFork = absl::Seconds(10);
constexpr absl::Duration kQuietWait = absl::Seconds(10);
constexpr absl::Duration kReminderInterval = absl::Seconds(30);

std::string Message(const std::vector<std::string>& fields) {
  return absl::StrJoin(fields, kSeparator);
}

std::string Describe(const proto::KeeperRequest::Template& request) {
  return std::ranges::count(request.modules(), "auto") > 0
             ? "the script's modules"
             : absl::StrJoin(request.modules(), ",");
}

bool IsLiveChild(pid_t pid) {
  siginfo_t exit{};
  return pid > 0 &&
         waitid(P_PID, pid, &exit, WEXITED | WNOHANG | WNOWAIT) == 0 &&
         exit.si_pid == 0;
}

}  // namespace

TemplateProcess::TemplateProcess(Loop& loop, ProcessTree& family,
                                 const proto::KeeperRequest::Template& request,
                                 SpawnOptions worker,
                                 std::function<void()> on_forked,
                                 OnNews on_news)
    : loop_(loop),
      tree_(family),
      on_forked_(std::move(on_forked)),
      on_news_(std::move(on_news)),
      modules_(Describe(request)),
      timeout_(absl::Microseconds(request.timeout_us())),
      deadline_(loop, [this] { OnOverdue(); }),
      reminder_(loop, [this] { Remind(); }) {
  Start(request, std::move(worker));
}

void TemplateProcess::Start(const proto::KeeperRequest::Template& request,
                            SpawnOptions options) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return GiveUp("cannot open a socket: " + ErrorText(errno));
  }
  const UniqueFd its_end(ends[1]);
  channel_.emplace(
      loop_, UniqueFd(ends[0]),
      [this](const std::string& bytes) { OnMessage(bytes); }, [] {});
  options.socket_fd = kControlFd;
  options.socket = its_end.get();

  // The hook removes its folder from PYTHONPATH again. An empty entry would
  // mean the current folder.
  const auto path = Lookup(options.environment, "PYTHONPATH");
  if (!path) options.environment.erase("PYTHONPATH");
  environment_ = options.environment;
  options.environment["PYTHONPATH"] =
      request.hook_folder() + (path ? ":" + *path : "");
  // The variables that are kept from the template are those that workers get.
  settings_ = {absl::StrCat(getpid()), absl::StrJoin(request.modules(), ","),
               "", absl::StrJoin(request.worker().unset_variables(), " ")};
  settings_.insert(settings_.end(), options.arguments.begin(),
                   options.arguments.end());
  // A Python that ignores the hook must not run the script.
  options.arguments.insert(options.arguments.begin() + 2, {"-c", kTrialCode});

  const Spawned spawned = Spawn(options);
  if (spawned.error != 0) {
    return GiveUp(absl::StrCat("cannot run ", options.arguments[0], ": ",
                               ErrorText(spawned.error)));
  }
  pid_ = importer_ = spawned.pid;
  if (!tree_.ExcludeFromSweep(pid_,
                              [this](const auto& exit) { OnExit(exit); })) {
    return GiveUp("/proc does not show muster's processes");
  }
  channel_->Send(Message(settings_));
  Tell("");
}

void TemplateProcess::Fork(size_t count) {
  wanted_ = count;
  if (count == 0) return;
  if (state_ == State::kGone) return Deliver();
  if (state_ == State::kImporting) {
    if (!deadline_.active()) deadline_.Start(timeout_);
    reminder_.Start(std::min(kQuietWait, timeout_ / 2));
  }
  Advance();
}

void TemplateProcess::CancelForks() {
  wanted_ = 0;
  reminder_.Cancel();
  if (state_ == State::kForking) state_ = State::kForkingInVain;
}

void TemplateProcess::Advance() {
  if (state_ != State::kIdle || wanted_ == 0) return;
  state_ = State::kForking;
  deadline_.Start(std::min(kTimePerFork, timeout_));
  channel_->Send(absl::StrCat(wanted_));
}

void TemplateProcess::OnMessage(const std::string& bytes) {
  const std::vector<std::string> fields = absl::StrSplit(bytes, kSeparator);
  const std::string& kind = fields.front();
  if (kind == "remark") {
    Tell(fields.back());
  } else if (kind == "cold") {
    GiveUp(fields.back());
  } else if (kind == "again") {
    // It starts a new Python, which gets what the old one has learnt.
    settings_[kLearntSetting] = fields.back();
    channel_->Send(Message(settings_));
  } else if (kind == "importer") {
    // Under `--preload auto`, a child of the template makes each import.
    if (absl::SimpleAtoi(fields.back(), &importer_)) Tell("");
  } else if (kind == "read" && fields.size() == 3) {
    readers_[fields[1]] = fields[2];
  } else if (kind == "blank") {
    Blank blank{.socket = channel_->TakeDescriptor()};
    if (absl::SimpleAtoi(fields.back(), &blank.pid) && blank.socket.valid()) {
      blanks_.push_back(std::move(blank));
    }
    deadline_.Start(std::min(kTimePerFork, timeout_));
  } else if (kind == "idle") {
    deadline_.Cancel();
    reminder_.Cancel();
    const State before = std::exchange(state_, State::kIdle);
    if (before == State::kImporting) Tell("");
    if (before == State::kForking) Deliver();
    blanks_.clear();
    Advance();
  }
}

void TemplateProcess::Deliver() {
  if (std::exchange(wanted_, 0) > 0) on_forked_();
}

pid_t TemplateProcess::MakeWorker(const SpawnOptions& options) {
  if (state_ == State::kGone) return 0;
  if (blanks_.empty() || !IsLiveChild(blanks_.front().pid)) {
    GiveUp("a fork of the template failed or was killed");
    return 0;
  }
  const std::vector<std::string> changes = Changes(options.environment);
  // The template stops before the variables that it was told of. This is for
  // any other that turns out to differ.
  for (const std::string& change : changes) {
    const auto reader = readers_.find(change.substr(0, change.find('=')));
    if (reader == readers_.end()) continue;
    GiveUp(absl::StrCat(reader->second, " used ", reader->first,
                        " at import, before a worker's variables were set"));
    return 0;
  }
  std::vector<int> fds(options.standard_fds.begin(),
                       options.standard_fds.end());
  if (options.socket_fd > 0) fds.push_back(options.socket);
  std::vector<UniqueFd> copies;
  for (const int fd : fds) {
    copies.emplace_back(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    if (!copies.back().valid()) {
      GiveUp("muster is out of file descriptors. Raise `ulimit -n`");
      return 0;
    }
  }

  std::vector<std::string> order = {absl::StrCat(options.socket_fd),
                                    absl::StrJoin(options.cpus, " "),
                                    absl::StrCat(options.arguments.size())};
  order.insert(order.end(), options.arguments.begin(), options.arguments.end());
  order.insert(order.end(), changes.begin(), changes.end());
  const pid_t pid = blanks_.front().pid;
  orders_
      .try_emplace(
          pid, loop_, std::move(blanks_.front().socket),
          [](const std::string&) {}, [this, pid] { orders_.erase(pid); })
      .first->second.Send(Message(order), std::move(copies));
  blanks_.pop_front();
  return pid;
}

// NAME=VALUE to set and NAME to unset. What the import has set stays otherwise.
std::vector<std::string> TemplateProcess::Changes(
    const Environment& wanted) const {
  std::vector<std::string> changes;
  for (const auto& [name, value] : environment_) {
    if (!wanted.contains(name)) changes.push_back(name);
  }
  for (const auto& [name, value] : wanted) {
    const auto present = environment_.find(name);
    if (present != environment_.end() && present->second == value) continue;
    changes.push_back(absl::StrCat(name, "=", value));
  }
  return changes;
}

void TemplateProcess::OnExit(const KeeperEvent::Exited& exit) {
  if (exit.signal() != 0) {
    GiveUp("the template was killed by " + SignalName(exit.signal()));
  } else if (exit.exit_code() == kHookNotLoaded) {
    GiveUp(
        "Python did not load muster's sitecustomize. It must be 3.8 or later, "
        "keep PYTHONPATH, and run without -E, -I and -S");
  } else {
    GiveUp(absl::StrCat("the template exited with status ", exit.exit_code()));
  }
}

void TemplateProcess::OnOverdue() {
  GiveUp(state_ == State::kImporting
             ? absl::StrCat("importing ", modules_,
                            " outlasted the join timeout of ", Brief(timeout_))
             : "the template does not answer");
}

void TemplateProcess::Remind() {
  Tell(absl::StrCat("waiting for the template (pid ", importer_, ") to import ",
                    modules_));
  reminder_.Start(kReminderInterval);
}

void TemplateProcess::GiveUp(const std::string& why) {
  if (state_ == State::kGone) return;
  End();
  Tell("", why);
  Deliver();
}

void TemplateProcess::End() {
  state_ = State::kGone;
  tree_.KillExcluded();
  deadline_.Cancel();
  reminder_.Cancel();
  channel_.reset();
  blanks_.clear();
}

void TemplateProcess::Tell(const std::string& remark,
                           const std::string& why_cold) {
  KeeperEvent::TemplateNews news;
  if (state_ == State::kImporting) news.set_importing_pid(importer_);
  news.set_remark(remark);
  news.set_why_cold(why_cold);
  on_news_(news);
}

}  // namespace muster
