// A YAML file as a small tree, within limits. Pure.
#ifndef LAUNCHER_COMMANDS_PIPELINE_YAML_TREE_H_
#define LAUNCHER_COMMANDS_PIPELINE_YAML_TREE_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster::pipeline {

inline constexpr size_t kMaxYamlBytes = 256 << 10;
// These three count every use of an alias.
inline constexpr size_t kMaxYamlDepth = 16;
inline constexpr size_t kMaxYamlValues = 100'000;
inline constexpr size_t kMaxYamlTextBytes = 4 << 20;

struct YamlNode {
  enum Kind { kNull, kText, kList, kMap };

  Kind kind = kNull;
  int line = 0;
  std::string text;  // as written: 0.10 and yes are not converted
  std::vector<YamlNode> items;
  // In a map, where no two are equal.
  std::string key;
  int key_line = 0;
};

// An InvalidArgument whose message begins with "LINE: ".
absl::Status ErrorAtLine(int line, const std::string& message);

// Expands aliases and merge keys. Errors are those of ErrorAtLine.
absl::StatusOr<YamlNode> ParseYaml(absl::string_view bytes);

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_YAML_TREE_H_
