// A checkpoint's manifest.json.
#include "common/snapshot/manifest.h"
#include "tests/fuzz/targets.h"

namespace muster::fuzz {
namespace {

bool Manifest(const std::string& input) {
  const auto snapshot = ParseManifest(input);
  if (!snapshot.ok()) return false;
  const auto again = ParseManifest(ManifestText(*snapshot));
  Require(
      again.ok() && again->SerializeAsString() == snapshot->SerializeAsString(),
      "a manifest can be written again");
  for (const proto::RankState& state : snapshot->ranks()) {
    Require(state.rank() < snapshot->world_size(), "a rank is in the job");
    for (const proto::Part& part : state.parts()) {
      Require(FileNameOf(part).find('/') == std::string::npos,
              "a file is in the checkpoint's folder");
    }
  }
  return true;
}

}  // namespace

Target ManifestTarget() {
  return {"manifests",
          Manifest,
          {R"({"format":1,"step":3,"world_size":2,"ranks":[)"
           R"({"rank":0,"parts":{}},{"rank":1,"parts":{"shared":{"size":9,)"
           R"("file":"shared-07efa844d9f0cd9b.safetensors",)"
           R"("xxh128":"07efa844d9f0cd9bf61bd4f3d040643b"}}}]})",
           R"({"format":1,"step":120,"world_size":1,"ranks":[]})"}};
}

}  // namespace muster::fuzz
