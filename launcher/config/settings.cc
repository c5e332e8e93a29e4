#include "launcher/config/settings.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/bootstrap.h"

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
  absl::Duration time = -absl::InfiniteDuration();
  if (absl::SimpleAtod(value, &seconds)) {
    if (seconds >= 0) time = absl::Seconds(seconds);
  } else if (!absl::ParseDuration(value, &time)) {
    time = -absl::InfiniteDuration();
  }
  if (time < absl::ZeroDuration()) {
    return Invalid("a time, such as 90, 0.5 or 10m");
  }
  return std::min(time, kForEver);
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

absl::StatusOr<std::string> Settings::Choice(
    const std::string& name, const std::vector<std::string>& choices) const {
  std::string value = Text(name, choices.front());
  if (std::ranges::count(choices, value) > 0) return value;
  return Find(name)->Invalid("one of " + absl::StrJoin(choices, ", "));
}

}  // namespace muster
