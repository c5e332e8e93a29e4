// The flags of `muster run`, `check`, `master` and `pipeline`, as text.
#ifndef LAUNCHER_CONFIG_FLAGS_H_
#define LAUNCHER_CONFIG_FLAGS_H_

#include <span>
#include <string_view>

namespace muster {

struct Flag {
  enum Origin {
    kTorchrun,  // with a PET_ variable
    kTorchrunWithoutVariable,
    kMuster,
  };
  // A bit for each Subcommand.
  enum Commands {
    kRunOnly = 1,
    kCheckOnly = 2,
    kRunAndCheck = 3,
    kMasterOnly = 4,
    kPipelineOnly = 8,
    kRunAndPipeline = 9,
    kAllButMaster = 11,
    kAll = 15
  };

  bool is_switch() const { return value.empty(); }

  std::string_view name;  // with dashes, without the leading two
  std::string_view value;
  std::string_view help;
  Origin origin = kTorchrun;
  Commands commands = kAllButMaster;
  char letter = '\0';
};

struct FlagGroup {
  std::string_view title;
  std::span<const Flag> flags;
};

std::span<const FlagGroup> FlagGroups();

enum class Subcommand { kRun, kCheck, kMaster, kPipeline };

inline bool AppliesTo(const Flag& flag, Subcommand subcommand) {
  return (flag.commands >> static_cast<int>(subcommand) & 1) != 0;
}

}  // namespace muster

#endif  // LAUNCHER_CONFIG_FLAGS_H_
