// Values that the user gave as text, and their reading as numbers and times.
#ifndef LAUNCHER_CONFIG_SETTINGS_H_
#define LAUNCHER_CONFIG_SETTINGS_H_

#include <limits>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace muster {

// Upper bounds for numbers and times that have none of their own.
inline constexpr int kAny = std::numeric_limits<int>::max();
inline constexpr absl::Duration kForEver = absl::Hours(24 * 365 * 10);

// A value, and what the user called it, for errors.
struct Setting {
  // "--tee is '7', but must be " and then `expected`.
  absl::Status Invalid(const std::string& expected) const;

  absl::StatusOr<int> Int(int min, int max) const;
  // Seconds, or a time with its unit, as 5m.
  absl::StatusOr<absl::Duration> Time() const;

  std::string source;
  std::string value;
};

class Settings {
 public:
  void Set(const std::string& name, Setting setting) {
    settings_[name] = std::move(setting);
  }

  void SetDefault(const std::string& name, Setting setting) {
    if (!Has(name)) Set(name, std::move(setting));
  }
  void Erase(const std::string& name) { settings_.erase(name); }

  const std::map<std::string, Setting>& all() const { return settings_; }
  bool Has(const std::string& name) const { return settings_.contains(name); }
  // Null if it was not given.
  const Setting* Find(const std::string& name) const;

  std::string Text(const std::string& name, const std::string& fallback) const;
  absl::StatusOr<int> Int(const std::string& name, int fallback, int min,
                          int max) const;
  absl::StatusOr<absl::Duration> Time(const std::string& name,
                                      absl::Duration fallback) const;
  // The first choice is the default.
  absl::StatusOr<std::string> Choice(
      const std::string& name, const std::vector<std::string>& choices) const;

 private:
  std::map<std::string, Setting> settings_;
};

}  // namespace muster

#endif  // LAUNCHER_CONFIG_SETTINGS_H_
