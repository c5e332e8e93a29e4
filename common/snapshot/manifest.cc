#include "common/snapshot/manifest.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/bootstrap.h"
#include "common/snapshot/part_file.h"
#include "common/snapshot/rules.h"
#include "common/version.h"

namespace muster {
namespace {

using nlohmann::json;

constexpr uint64_t kFormat = 1;
constexpr uint64_t kLargest = std::numeric_limits<int64_t>::max();

const json& Field(const json& object, const char* name) {
  static const auto* const kMissing = new json;
  const auto field = object.find(name);
  return field == object.end() ? *kMissing : *field;
}

std::optional<uint64_t> Number(const json& object, const char* name,
                               uint64_t max) {
  const json& field = Field(object, name);
  if (!field.is_number_unsigned() || field.get<uint64_t>() > max) return {};
  return field.get<uint64_t>();
}

bool ParsePart(const std::string& name, const json& entry, proto::Part& part) {
  const json& digest = Field(entry, "xxh128");
  const std::string hex = digest.is_string() ? digest.get<std::string>() : "";
  const auto size = Number(entry, "size", kLargest);
  if (!IsPartName(name) || !size || hex.size() != 2 * kDigestBytes ||
      !std::ranges::all_of(hex, absl::ascii_isxdigit)) {
    return false;
  }
  part.set_name(name);
  part.set_size(*size);
  part.set_digest(absl::HexStringToBytes(hex));
  return Field(entry, "file") == FileNameOf(part);
}

bool ParseRanks(const json& ranks, proto::Snapshot& snapshot) {
  uint64_t lowest = 0;
  for (const json& entry : ranks) {
    const auto rank = Number(entry, "rank", snapshot.world_size() - 1);
    const json& parts = Field(entry, "parts");
    if (!rank || *rank < lowest || !parts.is_object() ||
        parts.size() > kMaxParts) {
      return false;
    }
    lowest = *rank + 1;
    proto::RankState& state = *snapshot.add_ranks();
    state.set_rank(*rank);
    for (const auto& [name, part] : parts.items()) {
      if (!ParsePart(name, part, *state.add_parts())) return false;
    }
  }
  return true;
}

}  // namespace

std::string FileNameOf(const proto::Part& part) {
  return absl::StrCat(part.name(), "-",
                      absl::BytesToHexString(part.digest().substr(0, 8)),
                      ".safetensors");
}

bool IsFileNameOfPart(const std::string& name) {
  const std::vector<std::string> fields =
      absl::StrSplit(name, absl::ByAnyChar("-."));
  return fields.size() == 3 && IsPartName(fields[0]) &&
         fields[1].size() == 16 && fields[2] == "safetensors";
}

std::string ManifestText(const proto::Snapshot& snapshot) {
  json ranks = json::array();
  for (const proto::RankState& state : snapshot.ranks()) {
    json parts = json::object();
    for (const proto::Part& part : state.parts()) {
      parts[part.name()] = {{"file", FileNameOf(part)},
                            {"size", part.size()},
                            {"xxh128", absl::BytesToHexString(part.digest())}};
    }
    ranks.push_back({{"rank", state.rank()}, {"parts", parts}});
  }
  const json manifest = {{"format", kFormat},
                         {"step", snapshot.id().step()},
                         {"world_size", snapshot.world_size()},
                         {"ranks", ranks}};
  return manifest.dump(1) + "\n";
}

absl::StatusOr<proto::Snapshot> ParseManifest(const std::string& text) {
  const json manifest = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!manifest.is_object())
    return absl::DataLossError("is not a JSON object in UTF-8");
  const auto format = Number(manifest, "format", kLargest);
  if (format > kFormat) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "has format %d, but muster %s reads only format %d. Use the newer "
        "muster that wrote it, or another folder",
        format.value_or(0), kVersion, kFormat));
  }
  const auto step = Number(manifest, "step", kLargest);
  const json& ranks = Field(manifest, "ranks");
  proto::Snapshot snapshot;
  snapshot.mutable_id()->set_step(step.value_or(0));
  snapshot.set_world_size(
      Number(manifest, "world_size", kMaxWorldSize).value_or(0));
  if (format != kFormat || !step || snapshot.world_size() == 0 ||
      !ranks.is_array() || !ParseRanks(ranks, snapshot)) {
    return absl::DataLossError("has a missing or wrong field");
  }
  return snapshot;
}

}  // namespace muster
