#include "launcher/schedulers/ssh/front_end.h"

#include <sysexits.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <map>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/host_list.h"
#include "launcher/base/event/signal_watch.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"
#include "launcher/core/job_rules.h"
#include "launcher/runtime/output/console.h"
#include "launcher/runtime/records/record_folder.h"
#include "launcher/runtime/records/record_writer.h"
#include "launcher/schedulers/ssh/jump_hosts.h"
#include "launcher/schedulers/ssh/remote_shell.h"
#include "launcher/schedulers/ssh/ssh_link.h"

namespace muster {
namespace {

constexpr absl::Duration kQuietWait = absl::Seconds(5);
// How long nodes get to exit once their workers' grace is over.
constexpr absl::Duration kEndingTime = absl::Seconds(15);
constexpr absl::Duration kEndingTimeAfterKill = absl::Seconds(5);
constexpr int kHeartbeatsPerSilenceLimit = 8;

struct Outcome {
  int status = 0;
  std::string account;
};

struct Host {
  std::string login;
  std::string jump_host;  // empty if it has none, or has logged in
  std::optional<SshLink> link;
  std::optional<proto::FromRemoteNode::Ready> ready;
  std::map<std::string, int> times_said;
  std::string verdict;
  std::optional<int> exit_status;
  bool closed = false;
};

class FrontEnd {
 public:
  FrontEnd(Loop& loop, const FrontEndOptions& options);

  void OnSignal(int signal);

 private:
  void OnMessage(Host& host, const proto::FromRemoteNode& message);
  void OnOutput(Host& host, Console& console, const std::string& bytes);
  void OnNotice(Host& host, const std::string& text);
  void SayOnce(Host& host, const std::string& text);
  void OnRecord(const Host& host, const std::string& bytes);
  void OnClosed(Host& host, const std::string& error_text);
  void OnLoss(Host& host, Outcome loss);
  void OnSlowHosts();

  void PassTurnOn(Host& host);
  void Suspend();
  void Advance();
  void Beat();
  void SignalAll(int signal);
  void QuitWithin(absl::Duration time);
  void OnTimeToQuit();
  void Finish();

  const FrontEndOptions& options_;
  const std::vector<InstalledFile> files_ = OpenOwnFiles();
  const absl::Time began_ = MonotonicNow();
  Outputs outputs_;
  RecordWriter records_;
  const Host* recording_host_ = nullptr;  // whose versions are saved
  uint64_t ended_run_ = 0;
  std::deque<Host> hosts_;
  // By jump host, those that wait for their turn to log in.
  std::map<std::string, std::deque<Host*>> waiting_;
  Timer slow_timer_;
  Timer beat_timer_;
  Timer quit_timer_;
  absl::Time quit_at_ = absl::InfiniteFuture();

  bool started_ = false;
  bool finished_ = false;
  bool told_of_copying_ = false;
  int stop_signal_ = 0;
  bool killing_ = false;
  bool held_a_host_back_ = false;
  std::map<std::string, int> times_printed_;
  std::map<const Console*, const Host*> last_writers_;
  std::optional<Outcome> outcome_;
  bool outcome_is_settled_ = false;
};

FrontEnd::FrontEnd(Loop& loop, const FrontEndOptions& options)
    : options_(options),
      outputs_(loop),
      records_(loop, RecordFolder(options.environment),
               [this](const std::string& line) { outputs_.Say(line); }),
      slow_timer_(loop, [this] { OnSlowHosts(); }),
      beat_timer_(loop, [this] { Beat(); }),
      quit_timer_(loop, [this] { OnTimeToQuit(); }) {
  const std::string script = NodeScript(options.program, options.subcommand,
                                        files_, options.environment);
  SpawnOptions ssh{.environment = options.environment,
                   .open_files = RaiseOpenFileLimit()};
  const std::vector<std::string> jump_hosts =
      JumpHostsOf(options.logins, options.environment);
  std::map<std::string, size_t> logins_through;
  for (const std::string& login : options.logins) {
    Host& host = hosts_.emplace_back();
    host.login = login;
    host.jump_host = jump_hosts[hosts_.size() - 1];
    ssh.arguments =
        SshCommand(login, options.silence_limit, options.environment);
    host.link.emplace(
        loop, ssh, script, files_,
        SshLink::Hooks{
            .on_copying =
                [this, &host] {
                  PassTurnOn(host);
                  if (std::exchange(told_of_copying_, true)) return;
                  outputs_.Say(absl::StrCat(
                      "copying this muster to ~/.cache/muster/copies on ",
                      host.login, ", and any other host that lacks it"));
                },
            .on_message = [this, &host](const auto& m) { OnMessage(host, m); },
            .on_closed = [this, &host](const auto& c) { OnClosed(host, c); }});
    if (host.jump_host.empty() ||
        ++logins_through[host.jump_host] <= kLoginsPerJumpHost) {
      host.link->Connect();
    } else {
      waiting_[host.jump_host].push_back(&host);
    }
  }
  slow_timer_.Start(std::min(kQuietWait, options.connect_timeout));
  Beat();
}

void FrontEnd::OnSignal(int signal) {
  if (std::ranges::count(options_.stop_signals, signal) == 0) {
    if (signal == SIGTSTP) return Suspend();
    // One node is enough: the master passes the signal on to the others.
    const auto host = std::ranges::find(hosts_, false, &Host::closed);
    proto::ToRemoteNode message;
    message.set_signal(signal);
    if (started_ && host != hosts_.end()) host->link->Send(message);
    return;
  }
  const bool is_repeat = std::exchange(stop_signal_, signal) != 0;
  killing_ |= is_repeat && (signal == SIGINT || signal == SIGQUIT);
  outputs_.GiveUpOnStall();
  if (finished_ && killing_) outputs_.GiveUpSoon();
  if (!started_ || finished_) return Finish();
  if (!is_repeat && signal == SIGINT && outputs_.err().is_terminal()) {
    outputs_.Say("stopping the job; press Ctrl-C again to kill it");
  }
  SignalAll(signal);
  if (killing_) QuitWithin(kEndingTimeAfterKill);
  QuitWithin(options_.grace + kEndingTime);
}

void FrontEnd::OnMessage(Host& host, const proto::FromRemoteNode& message) {
  if (message.has_ready()) {
    host.ready = message.ready();
    PassTurnOn(host);
    Advance();
  } else if (message.has_out()) {
    OnOutput(host, outputs_.out(), message.out());
  } else if (message.has_err()) {
    OnOutput(host, outputs_.err(), message.err());
  } else if (message.has_notice()) {
    OnNotice(host, message.notice());
  } else if (message.has_summary()) {
    SayOnce(host, message.summary());
  } else if (message.has_record()) {
    OnRecord(host, message.record());
  } else if (message.has_exit_status()) {
    host.exit_status = message.exit_status();
    OnClosed(host, "");
  }
}

void FrontEnd::OnOutput(Host& host, Console& console,
                        const std::string& bytes) {
  if (std::exchange(last_writers_[&console], &host) != &host &&
      options_.has_prefixes) {
    console.WriteWhole("");  // Ends another host's unfinished line.
  }
  console.Write(&host, "", bytes);
  if (!console.writer().full()) return;
  host.link->SetPaused(true);
  held_a_host_back_ = true;
  console.writer().OnProgress([this, &host] {
    held_a_host_back_ = true;
    host.link->SetPaused(false);
  });
}

// What all nodes say is printed once, and a final verdict is kept for the end.
void FrontEnd::OnNotice(Host& host, const std::string& text) {
  if (text.starts_with(options_.verdict_start)) {
    host.verdict = text;
    return;
  }
  SayOnce(host, text);
}

void FrontEnd::SayOnce(Host& host, const std::string& text) {
  // After a failure, the other nodes tell only of its consequences.
  if (outcome_is_settled_ && outcome_->status != 0) return;
  const std::string line = absl::StrContains(text, "this node")
                               ? absl::StrCat(host.login, ": ", text)
                               : text;
  if (++host.times_said[line] <= times_printed_[line]) return;
  ++times_printed_[line];
  outputs_.Say(line);
}

void FrontEnd::OnRecord(const Host& host, const std::string& bytes) {
  proto::JobRecord record;
  if (!record.ParseFromString(bytes)) return;
  // Another host may be the only one to hear the verdict.
  const bool has_end = record.timeline().ended() && !record.gave_up();
  if (record.timeline().id() == ended_run_ ||
      (!has_end && recording_host_ != nullptr && recording_host_ != &host &&
       !recording_host_->closed)) {
    return;
  }
  recording_host_ = &host;
  if (has_end) ended_run_ = record.timeline().id();
  records_.Write(record);
}

void FrontEnd::OnClosed(Host& host, const std::string& error_text) {
  host.closed = true;
  host.link->Close();
  PassTurnOn(host);
  // Without a verdict, the job has succeeded, and the node has lost output.
  if (host.exit_status == EX_IOERR && host.verdict.empty()) {
    host.exit_status = 0;
    outputs_.NoteFailure();
  }
  if (!host.exit_status) {
    OnLoss(host,
           {kExitUnavailable,
            absl::StrCat(
                host.ready ? "lost the connection to " : "cannot start on ",
                host.login, error_text.empty() ? "" : ": ", error_text)});
  } else if (*host.exit_status != 0 && host.verdict.empty()) {
    // An agent that was killed has no status to give.
    const bool killed = *host.exit_status < 0;
    OnLoss(host, {killed ? kExitUnavailable : *host.exit_status,
                  absl::StrCat("muster on ", host.login,
                               killed ? " was killed by " +
                                            SignalName(-*host.exit_status)
                                      : absl::StrCat(" exited with status ",
                                                     *host.exit_status))});
  } else if (!outcome_is_settled_) {
    // Nodes that lose the master each have a verdict of their own.
    outcome_ = {*host.exit_status, host.verdict};
    outcome_is_settled_ = &host == &hosts_[0] && !options_.survives_first_host;
  }
  Advance();
}

// Nobody will start that node again, so the others must not wait for it.
void FrontEnd::OnLoss(Host& host, Outcome loss) {
  if (outcome_is_settled_) return;
  if (stop_signal_ != 0) {
    if (!outcome_) outcome_ = {ExitStatusForSignal(stop_signal_), ""};
    if (!host.exit_status) outputs_.Say("warning: " + loss.account);
    return;
  }
  const size_t left = std::ranges::count(hosts_, false, &Host::closed);
  const bool had_master =
      &host == &hosts_[0] && (!started_ || !options_.survives_first_host);
  const bool has_succeeded = outcome_ && outcome_->status == 0;
  if (has_succeeded || (left >= options_.min_nodes && !had_master)) {
    return outputs_.Say("warning: " + loss.account);
  }
  outcome_ = std::move(loss);
  outcome_is_settled_ = true;
  if (!started_) return Finish();
  SignalAll(SIGTERM);
}

void FrontEnd::OnSlowHosts() {
  std::vector<std::string> slow;
  const bool too_late = MonotonicNow() >= began_ + options_.connect_timeout;
  for (Host& host : hosts_) {
    if (host.ready || host.closed || finished_) continue;
    slow.push_back(host.login);
    if (too_late) {
      OnClosed(host, "no answer in " + Brief(options_.connect_timeout));
    }
  }
  if (too_late || slow.empty()) return;
  outputs_.Say("waiting for ssh to " + FoldHosts(slow));
  slow_timer_.StartAt(began_ + options_.connect_timeout);
}

// For when `host` has logged in, or has failed to.
void FrontEnd::PassTurnOn(Host& host) {
  std::deque<Host*>& queue = waiting_[std::exchange(host.jump_host, "")];
  if (std::erase(queue, &host) > 0 || queue.empty()) return;
  queue.front()->link->Connect();
  queue.pop_front();
}

// Ctrl-Z reaches only this process, since each ssh has a session of its own.
void FrontEnd::Suspend() {
  if (started_ && !finished_) {
    // Not through a thread, which would be stopped before it had written.
    WriteFully(STDERR_FILENO,
               absl::StrFormat(
                   "\nmuster: suspended, but the workers go on for up to %s. "
                   "Then they get SIGTERM, and the job ends. `fg` resumes, and "
                   "Ctrl-C then stops the job.\n",
                   Brief(options_.silence_limit)));
  }
  StopAsByCtrlZ();
}

// No node starts until every host has answered or failed.
void FrontEnd::Advance() {
  if (finished_) return;
  if (std::ranges::all_of(hosts_, &Host::closed)) return Finish();
  const auto is_known = [](const Host& h) { return h.ready || h.closed; };
  if (started_ || !std::ranges::all_of(hosts_, is_known)) return;
  started_ = true;
  const auto first = hosts_[0].ready.value_or(proto::FromRemoteNode::Ready());
  for (size_t index = 0; index < hosts_.size(); ++index) {
    proto::ToRemoteNode message;
    *message.mutable_job() = options_.job_for(index, first);
    hosts_[index].link->Send(message);
  }
  Beat();
}

void FrontEnd::Beat() {
  proto::ToRemoteNode message;
  message.set_silence_limit_ms(
      absl::ToInt64Milliseconds(options_.silence_limit));
  for (Host& host : hosts_) host.link->Send(message);
  beat_timer_.Start(std::min(options_.silence_limit, absl::Minutes(1)) /
                    kHeartbeatsPerSilenceLimit);
}

void FrontEnd::SignalAll(int signal) {
  proto::ToRemoteNode message;
  message.set_signal(signal);
  for (Host& host : hosts_) host.link->Send(message);
}

void FrontEnd::QuitWithin(absl::Duration time) {
  quit_at_ = std::min(quit_at_, MonotonicNow() + time);
  quit_timer_.StartAt(quit_at_);
}

// A host that was paused because our own output is blocked gets more time.
void FrontEnd::OnTimeToQuit() {
  if (killing_) {
    outputs_.GiveUpSoon();
  } else if (std::exchange(held_a_host_back_, false)) {
    return outputs_.Drain([this] {
      quit_at_ = absl::InfiniteFuture();
      QuitWithin(kEndingTimeAfterKill);
    });
  }
  Finish();
}

void FrontEnd::Finish() {
  if (std::exchange(finished_, true)) return;
  if (!killing_) quit_timer_.Cancel();
  for (Host& host : hosts_) host.link->Close();
  if (outcome_ && !outcome_->account.empty()) outputs_.Say(outcome_->account);
  records_.Finish([this] {
    outputs_.Flush([this] {
      _exit(outputs_.ExitStatus(outcome_ ? outcome_->status
                                         : ExitStatusForSignal(stop_signal_)));
    });
  });
}

}  // namespace

void RunFrontEnd(const FrontEndOptions& options) {
  std::vector<int> signals = options.stop_signals;
  signals.insert(signals.end(), {SIGUSR1, SIGUSR2});
  if (isatty(STDERR_FILENO) != 0 && !IsIgnored(SIGTSTP)) {
    signals.push_back(SIGTSTP);
  }
  BlockSignals(signals);
  Loop loop;
  FrontEnd front_end(loop, options);
  // Only after ssh has been started, which would inherit the ignored signals.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  const SignalWatch watch(loop, signals,
                          [&](int signal) { front_end.OnSignal(signal); });
  loop.Run();
  _exit(kExitUnavailable);
}

}  // namespace muster
