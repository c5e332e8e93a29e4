#include "launcher/schedulers/sagemaker.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "common/status_macros.h"
#include "launcher/base/files.h"

namespace muster {
namespace {

using Json = nlohmann::json;

// An image without SageMaker's training toolkit has only this file.
constexpr char kResources[] = "/opt/ml/input/config/resourceconfig.json";

FoundCopies Read(const Json& hosts, const Json& own, const std::string& source,
                 const Environment& environment) {
  if (!hosts.is_array() || !own.is_string() ||
      !std::ranges::all_of(hosts, &Json::is_string) ||
      std::ranges::count(hosts, own) == 0) {
    return absl::InvalidArgumentError(
        source +
        " must give a JSON list of hosts, and this host as one of them. "
        "Correct that, or give --standalone.");
  }
  ASSIGN_OR_RETURN(Copies copies,
                   OneOnEachHost(hosts.get<std::vector<std::string>>(),
                                 own.get<std::string>(), source));
  copies.starter = "the SageMaker job";
  copies.identity = Lookup(environment, "TRAINING_JOB_NAME").value_or("");
  copies.hint =
      "every host of the job must run this command, with the same "
      "MUSTER_TOKEN: "
      "set it in the job's environment. --standalone keeps to this host.";
  return copies;
}

Json Parse(const std::string& text) {
  return Json::parse(text, nullptr, /*allow_exceptions=*/false);
}

}  // namespace

FoundCopies FindSageMakerCopies(const Environment& environment) {
  if (const auto hosts = Lookup(environment, "SM_HOSTS")) {
    return Read(Parse(*hosts),
                Lookup(environment, "SM_CURRENT_HOST").value_or(""),
                "SM_HOSTS and SM_CURRENT_HOST", environment);
  }
  if (!Lookup(environment, "TRAINING_JOB_NAME")) return std::nullopt;
  const auto text = ReadFile(kResources);
  if (!text) return std::nullopt;
  Json resources = Parse(*text);
  if (!resources.is_object()) resources = Json::object();
  return Read(resources.value("hosts", Json()),
              resources.value("current_host", Json()), kResources, environment);
}

}  // namespace muster
