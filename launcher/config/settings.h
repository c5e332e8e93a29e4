// Values as the user gave them, and their reading as numbers and times.
#ifndef LAUNCHER_CONFIG_SETTINGS_H_
#define LAUNCHER_CONFIG_SETTINGS_H_

#include <limits>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace muster {

// Upper bounds for numbers and times that have none of their own.
inline constexpr int kAny = std::numeric_limits<int>::max();
inline constexpr absl::Duration kForEver = absl::Hours(24 * 365 * 10);

// A value as text, and the flag, variable or key that it came from.
struct Setting {
  // "--tee is '7', but must be " and then `expected`.
  absl::Status Invalid(const std::string& expected) const;

  absl::StatusOr<int> Int(int min, int max) const;
  // Seconds, or a time with its unit, as 5m.
  absl::StatusOr<absl::Duration> Time() const;
  absl::StatusOr<std::string> OneOf(
      const std::vector<std::string>& choices) const;

  std::string source;
  std::string value;
};

// A typed value that may not have been given. It remembers where it came from,
// so that an error found later can still name the flag or variable.
template <typename T>
class Given {
 public:
  Given() = default;
  Given(T value, Setting origin)
      : value_(std::move(value)), origin_(std::move(origin)) {}
  // For a value that was never text, such as a scheduler's.
  Given(T value, const std::string& source)
      : value_(std::move(value)), origin_{source} {
    if constexpr (std::is_same_v<T, int> || std::is_same_v<T, std::string>) {
      origin_.value = absl::StrCat(*value_);
    }
  }

  // Has no effect if a value was given.
  void SetDefault(T value, const std::string& source) {
    if (!value_) *this = Given(std::move(value), source);
  }

  explicit operator bool() const { return value_.has_value(); }
  const T& operator*() const { return *value_; }
  const T* operator->() const { return &*value_; }
  T value_or(T fallback) const { return value_.value_or(std::move(fallback)); }
  const Setting& origin() const { return origin_; }

 private:
  std::optional<T> value_;
  Setting origin_;
};

// Settings by name. They are input, so nothing changes them once they are read.
class Settings {
 public:
  using Map = std::map<std::string, Setting>;

  Settings() = default;
  explicit Settings(Map settings) : settings_(std::move(settings)) {}

  const Map& all() const { return settings_; }
  bool Has(const std::string& name) const { return settings_.contains(name); }
  // Null if it was not given.
  const Setting* Find(const std::string& name) const;

  std::string Text(const std::string& name, const std::string& fallback) const;
  absl::StatusOr<int> Int(const std::string& name, int fallback, int min,
                          int max) const;
  absl::StatusOr<absl::Duration> Time(const std::string& name,
                                      absl::Duration fallback) const;

 private:
  Map settings_;
};

// "USR1", "sigusr1", "-USR1" or "10".
absl::StatusOr<int> ParseSignal(const std::string& word);

}  // namespace muster

#endif  // LAUNCHER_CONFIG_SETTINGS_H_
