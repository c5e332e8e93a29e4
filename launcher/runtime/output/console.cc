#include "launcher/runtime/output/console.h"

#include <sys/stat.h>
#include <sysexits.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/output/stall_watch.h"

namespace muster {
namespace {

constexpr char kOwnPrefix[] = "muster: ";
constexpr size_t kMaxOwnMessagesKept = 8;
constexpr int kChecksBeforeGivingUp = 4;

bool IsSameFile(int a, int b) {
  struct stat first{};
  struct stat second{};
  return fstat(a, &first) == 0 && fstat(b, &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

}  // namespace

std::string_view LinePrefixer::Format(const void* source,
                                      const std::string& prefix,
                                      std::string_view bytes) {
  if (bytes.empty()) return bytes;
  const bool interrupts = open_line_ != nullptr && open_line_ != source &&
                          (open_line_has_prefix_ || !prefix.empty());
  bool at_start = open_line_ != source || after_return_;
  // The newline of a "\r\n" that came in two pieces needs no prefix.
  if (open_line_ == source && after_return_ && bytes[0] == '\n')
    at_start = false;
  open_line_ = bytes.back() == '\n' ? nullptr : source;
  open_line_has_prefix_ = !prefix.empty();
  after_return_ = bytes.back() == '\r';
  if (prefix.empty() && !interrupts) return bytes;

  text_.assign(interrupts ? 1 : 0, '\n');
  // A progress bar redraws its line after "\r", prefix and all.
  size_t newline = bytes.find('\n');
  size_t carriage = bytes.find('\r');
  for (size_t begin = 0; begin < bytes.size(); at_start = true) {
    if (newline < begin) newline = bytes.find('\n', begin);
    if (carriage < begin) carriage = bytes.find('\r', begin);
    const size_t last = carriage + 1 == newline && carriage < newline
                            ? newline
                            : std::min({newline, carriage, bytes.size() - 1});
    if (at_start) text_ += prefix;
    text_.append(bytes, begin, last + 1 - begin);
    begin = last + 1;
  }
  return text_;
}

std::string LinePrefixer::EndOpenLine() {
  return std::exchange(open_line_, nullptr) != nullptr ? "\n" : "";
}

Console::Console(Loop& loop, int fd, std::string name,
                 std::function<void(const std::string&)> on_loss)
    : fd_(fd),
      is_terminal_(isatty(fd) == 1),
      destination_(std::make_shared<Destination>(std::move(name), fd)),
      writer_(loop, std::move(on_loss)) {
  destination_->is_terminal = is_terminal_;
}

void Console::Write(const void* source, const std::string& prefix,
                    std::string_view bytes) {
  writer_.Write(destination_, lines_.Format(source, prefix, bytes));
}

void Console::WriteWhole(const std::string& lines) {
  writer_.Write(destination_, lines_.EndOpenLine() + lines);
}

void Console::Check() {
  struct stat status{};
  if (fstat(fd_, &status) == 0 && S_ISREG(status.st_mode)) {
    writer_.Close(destination_);
  }
}

Outputs::Outputs(Loop& loop)
    : err_(loop, STDERR_FILENO, "stderr", LossReporter()),
      files_(loop, LossReporter()),
      stall_timer_(loop, [this] { CheckStalls(); }) {
  if (!IsSameFile(STDOUT_FILENO, STDERR_FILENO)) {
    separate_out_.emplace(loop, STDOUT_FILENO, "stdout", LossReporter());
  }
}

std::function<void(const std::string&)> Outputs::LossReporter() {
  return [this](const std::string& problem) {
    Say(absl::StrCat("warning: ", problem,
                     ". The job goes on, and that output is lost."));
  };
}

std::vector<Writer*> Outputs::writers() {
  std::vector<Writer*> all = {&files_, &err_.writer()};
  if (separate_out_) all.push_back(&separate_out_->writer());
  return all;
}

void Outputs::Say(const std::string& text) {
  std::string line = absl::StrCat(kOwnPrefix, Printable(text), "\n");
  err_.WriteWhole(line);
  own_messages_.push_back({err_.writer().given_bytes(), std::move(line)});
  if (own_messages_.size() > kMaxOwnMessagesKept) own_messages_.pop_front();
}

void Outputs::Drain(std::function<void()> done) {
  const bool was_waiting = on_drained_ != nullptr;
  on_drained_ = std::move(done);
  if (checks_left_) checks_left_ = kChecksBeforeGivingUp;
  if (gives_up_on_stall_) GiveUpOnStall();
  if (!was_waiting) CheckDrained();
}

void Outputs::CheckDrained() {
  for (Writer* writer : writers()) {
    if (!writer->idle()) return writer->OnProgress([this] { CheckDrained(); });
  }
  std::exchange(on_drained_, nullptr)();
}

void Outputs::Flush(std::function<void()> done) {
  err_.Check();
  if (separate_out_) separate_out_->Check();
  Drain([this, done = std::move(done)] {
    ReportLoss();
    Drain(done);
  });
}

void Outputs::ReportLoss() {
  uint64_t lost = 0;
  for (const Writer* writer : writers()) lost += writer->lost_bytes();
  if (lost == 0 || std::exchange(loss_reported_, true)) return;
  const std::string warning =
      absl::StrCat(kOwnPrefix, "warning: ", Count(lost, "byte"),
                   " of output could not be written.\n");
  if (!err_.writer().abandoned()) {
    return (err_.writer().lost_bytes() == 0 ? err_ : out()).WriteWhole(warning);
  }
  // The reader may come back, and must then find the verdict and the warning.
  std::string last_words = "\n";
  for (const OwnMessage& message : own_messages_) {
    if (message.end > err_.writer().written_bytes()) last_words += message.text;
  }
  WriteLastWords(STDERR_FILENO, last_words + warning);
}

void Outputs::GiveUpOnStall() {
  gives_up_on_stall_ = true;
  if (on_drained_ && !stall_timer_.active()) {
    stall_timer_.Start(StallWatch::kInterval);
  }
}

void Outputs::CheckStalls() {
  if (!on_drained_) return;
  stall_timer_.Start(StallWatch::kInterval);
  const bool has_front_end = has_front_end_ && has_front_end_();
  const bool out_of_time = checks_left_ && --*checks_left_ <= 0;
  for (Writer* writer : writers()) {
    if (writer->idle()) continue;
    const bool can_stall = !has_front_end || writer == &files_;
    if (out_of_time || (can_stall && writer->Stalled())) writer->Abandon();
  }
}

void Outputs::GiveUpSoon() {
  if (!checks_left_) checks_left_ = kChecksBeforeGivingUp;
  GiveUpOnStall();
}

int Outputs::ExitStatus(int status) {
  const bool failed =
      failed_ || std::ranges::any_of(writers(), &Writer::failed);
  return status == 0 && failed ? EX_IOERR : status;
}

}  // namespace muster
