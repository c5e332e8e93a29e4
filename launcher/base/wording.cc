#include "launcher/base/wording.h"

#include <bit>
#include <csignal>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace muster {
namespace {

constexpr std::pair<int, const char*> kSignalNames[] = {
    {SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},       {SIGQUIT, "SIGQUIT"},
    {SIGILL, "SIGILL"},   {SIGTRAP, "SIGTRAP"},     {SIGABRT, "SIGABRT"},
    {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},       {SIGKILL, "SIGKILL"},
    {SIGUSR1, "SIGUSR1"}, {SIGSEGV, "SIGSEGV"},     {SIGUSR2, "SIGUSR2"},
    {SIGPIPE, "SIGPIPE"}, {SIGALRM, "SIGALRM"},     {SIGTERM, "SIGTERM"},
    {SIGCHLD, "SIGCHLD"}, {SIGCONT, "SIGCONT"},     {SIGSTOP, "SIGSTOP"},
    {SIGTSTP, "SIGTSTP"}, {SIGTTIN, "SIGTTIN"},     {SIGTTOU, "SIGTTOU"},
    {SIGURG, "SIGURG"},   {SIGXCPU, "SIGXCPU"},     {SIGXFSZ, "SIGXFSZ"},
    {SIGPROF, "SIGPROF"}, {SIGVTALRM, "SIGVTALRM"}, {SIGWINCH, "SIGWINCH"},
    {SIGIO, "SIGIO"},     {SIGPWR, "SIGPWR"},       {SIGSYS, "SIGSYS"},
};

std::string Ending(const proto::Failure& failure) {
  if (!failure.start_error().empty()) {
    return absl::StrCat("could not start: ", failure.start_error());
  }
  if (failure.out_of_memory()) {
    return "ran out of memory: the kernel killed it with SIGKILL";
  }
  if (failure.signal() == SIGKILL) {
    return "was killed by a SIGKILL that muster did not send";
  }
  if (failure.signal() != 0) {
    return absl::StrCat("was killed by ", SignalName(failure.signal()));
  }
  if (failure.exit_code() < 0) return "ended without finalizing the library";
  return absl::StrCat("exited with status ", failure.exit_code());
}

// The length of the colour code that `text` starts with, or 0.
size_t ColourCodeLength(std::string_view text) {
  if (!text.starts_with("\x1b[")) return 0;
  const size_t end = text.find_first_not_of("0123456789;", 2);
  return end != std::string_view::npos && text[end] == 'm' ? end + 1 : 0;
}

// The length of the printable character that `text` starts with, or 0.
size_t CharacterLength(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) {
    return absl::ascii_isprint(lead) || lead == '\n' || lead == '\t' ? 1 : 0;
  }
  const size_t length = std::countl_one(lead);
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7f >> length);
  for (const unsigned char byte : text.substr(1, length - 1)) {
    if (byte >> 6 != 2) return 0;
    code = code << 6 | (byte & 0x3f);
  }
  // The lowest code point for each length of sequence. Below it are control
  // characters and overlong encodings.
  constexpr uint32_t kLowest[] = {0xa0, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code < 0xe000;
  return code >= kLowest[length - 2] && code <= 0x10ffff && !is_surrogate
             ? length
             : 0;
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string printable;
  while (!text.empty()) {
    if (const size_t code = ColourCodeLength(text)) {
      text.remove_prefix(code);
    } else if (const size_t length = CharacterLength(text)) {
      printable.append(text.substr(0, length));
      text.remove_prefix(length);
    } else {
      absl::StrAppendFormat(&printable, "\\x%02x",
                            static_cast<unsigned char>(text[0]));
      text.remove_prefix(1);
    }
  }
  return printable;
}

std::string Brief(absl::Duration duration) {
  if (duration < absl::Seconds(9.95)) {
    return absl::StrFormat("%.2gs", absl::ToDoubleSeconds(absl::Ceil(
                                        duration, absl::Milliseconds(10))));
  }
  const absl::Duration unit =
      duration < absl::Hours(1) ? absl::Seconds(1) : absl::Minutes(1);
  return absl::FormatDuration(absl::Trunc(duration + unit / 2, unit));
}

std::string SignalName(int signal) {
  for (const auto& [number, name] : kSignalNames) {
    if (number == signal) return name;
  }
  return absl::StrCat("signal ", signal);
}

int SignalNumber(const std::string& name) {
  for (const auto& [number, known] : kSignalNames) {
    if (name == known) return number;
  }
  return 0;
}

std::string Count(size_t count, const std::string& noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string Ranks(const std::string& folded) {
  const bool several = folded.find_first_of(",-") != std::string::npos;
  return absl::StrCat(several ? "ranks " : "rank ", folded);
}

bool IsGeneratedJobId(const std::string& job_id) {
  return job_id.size() == 36 && job_id[8] == '-' &&
         job_id.find_first_not_of("0123456789abcdef-") == std::string::npos;
}

std::string ShortJobId(const std::string& job_id) {
  return IsGeneratedJobId(job_id) ? job_id.substr(0, 8) : job_id;
}

std::string HostPort(const proto::Address& address) {
  return absl::StrContains(address.host(), ':')
             ? absl::StrCat("[", address.host(), "]:", address.port())
             : absl::StrCat(address.host(), ":", address.port());
}

std::string Describe(const proto::Failure& failure) {
  return absl::StrFormat(
      "rank %d (%s, local rank %d%s) %s", failure.rank(), failure.host(),
      failure.local_rank(),
      failure.pid() > 0 ? absl::StrCat(", pid ", failure.pid()) : "",
      Ending(failure));
}

}  // namespace muster
