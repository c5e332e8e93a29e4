// The flags of `muster run` and `muster check`, as text.
#ifndef LAUNCHER_CLI_FLAGS_H_
#define LAUNCHER_CLI_FLAGS_H_

#include <span>
#include <string_view>

namespace muster {

struct Flag {
  enum Origin {
    kTorchrun,  // with a PET_ variable
    kTorchrunWithoutVariable,
    kMuster,
  };
  enum Commands { kBoth, kRunOnly, kCheckOnly };

  bool is_switch() const { return value.empty(); }

  std::string_view name;  // with dashes, without the leading two
  std::string_view value;
  std::string_view help;
  Origin origin = kTorchrun;
  Commands commands = kBoth;
  char letter = '\0';
};

struct FlagGroup {
  std::string_view title;
  std::span<const Flag> flags;
};

std::span<const FlagGroup> FlagGroups();

enum class Subcommand { kRun, kCheck };

inline bool AppliesTo(const Flag& flag, Subcommand subcommand) {
  return flag.commands !=
         (subcommand == Subcommand::kRun ? Flag::kCheckOnly : Flag::kRunOnly);
}

}  // namespace muster

#endif  // LAUNCHER_CLI_FLAGS_H_
