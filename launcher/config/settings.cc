#include "launcher/config/settings.h"

#include <algorithm>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/bootstrap.h"
#include "launcher/base/wording.h"

namespace muster {

absl::Status Setting::Invalid(const std::string& expected) const {
  return absl::InvalidArgumentError(
      absl::StrFormat("%s is '%s', but must be %s.", source, value, expected));
}

absl::StatusOr<int> Setting::Int(int min, int max) const {
  return ParseInt(source, value, min, max);
}

absl::StatusOr<absl::Duration> Setting::Time() const {
  double seconds = 0;
  if (absl::SimpleAtod(value, &seconds) && seconds >= 0) {
    return std::min(absl::Seconds(seconds), kForEver);
  }
  absl::Duration time;
  if (absl::ParseDuration(value, &time) && time >= absl::ZeroDuration()) {
    return std::min(time, kForEver);
  }
  return Invalid("a time, such as 90, 0.5 or 10m");
}

absl::StatusOr<std::string> Setting::OneOf(
    const std::vector<std::string>& choices) const {
  if (std::ranges::count(choices, value) > 0) return value;
  return Invalid("one of " + absl::StrJoin(choices, ", "));
}

const Setting* Settings::Find(const std::string& name) const {
  const auto found = settings_.find(name);
  return found == settings_.end() ? nullptr : &found->second;
}

std::string Settings::Text(const std::string& name,
                           const std::string& fallback) const {
  return Has(name) ? Find(name)->value : fallback;
}

absl::StatusOr<int> Settings::Int(const std::string& name, int fallback,
                                  int min, int max) const {
  return Has(name) ? Find(name)->Int(min, max) : fallback;
}

absl::StatusOr<absl::Duration> Settings::Time(const std::string& name,
                                              absl::Duration fallback) const {
  return Has(name) ? Find(name)->Time() : fallback;
}

absl::StatusOr<int> ParseSignal(const std::string& word) {
  const std::string name =
      absl::AsciiStrToUpper(word.substr(word.starts_with('-') ? 1 : 0));
  int number = 0;
  if (!absl::SimpleAtoi(name, &number)) {
    number = SignalNumber(name.starts_with("SIG") ? name : "SIG" + name);
  }
  if (number > 0 && number < NSIG) return number;
  return absl::InvalidArgumentError(absl::StrFormat(
      "'%s' is not a signal. Give a name, such as USR1, or a number from 1 to "
      "%d.",
      word, NSIG - 1));
}

}  // namespace muster
