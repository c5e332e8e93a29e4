#include "launcher/runtime/probe/call_report.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "launcher/base/wording.h"

namespace muster {
namespace {

using Json = nlohmann::json;

// All of this goes on to the master.
constexpr size_t kMaxGroups = 64;
constexpr size_t kMaxRuns = 256;
constexpr size_t kMaxWordBytes = 100;
constexpr int kMaxDepth = 4;

std::string Word(const Json& object, const char* key) {
  return Printable(object.value(key, "").substr(0, kMaxWordBytes));
}

// Throws for any other kind of number, which get() would convert unchecked.
uint64_t Unsigned(const Json& number) {
  return number.get_ref<const Json::number_unsigned_t&>();
}

absl::Duration Seconds(const Json& report, const char* key) {
  return absl::Seconds(std::clamp(report.value(key, 0.0), 0.0, 1e9));
}

CallSample::Group ReadGroup(const Json& json) {
  CallSample::Group group{.begun = Unsigned(json.at("begun"))};
  group.identity.set_name(Word(json, "name"));
  std::vector<uint32_t> runs;
  for (const Json& number : json.at("ranks")) runs.push_back(Unsigned(number));
  uint32_t size = 0;
  for (size_t i = 1; i < runs.size(); i += 3) size += runs[i];
  group.identity.set_size(size);
  if (runs.size() <= 3 * kMaxRuns)
    group.identity.mutable_members()->Add(runs.begin(), runs.end());
  return group;
}

proto::CallSummary::Call ReadCall(const Json& json) {
  proto::CallSummary::Call call;
  call.set_number(Unsigned(json.at("number")));
  call.set_operation(Word(json, "operation"));
  call.set_ended(json.value("ended", false));
  if (json.contains("elements")) {
    call.set_argument(Word(json, "type") + Word(json, "shape"));
    call.set_size(
        absl::StrCat(Word(json, "type"), " ", Unsigned(json.at("elements"))));
  }
  return call;
}

CallSample ReadSample(const Json& report) {
  CallSample sample{.source = report.at("source") == "library"
                                  ? CallSample::Source::kLibrary
                                  : CallSample::Source::kProbe,
                    .exact = !report.value("unsure", false),
                    .still = Seconds(report, "still"),
                    .blocked = Seconds(report, "blocked"),
                    .in_framework = report.value("in_framework", false),
                    .steps = Unsigned(report.value("steps", Json(0U))),
                    .waited = report.value("waited", 0.0)};
  if (report.value("last", false)) sample.lifetime = absl::InfiniteDuration();
  if (const auto training = report.find("training"); training != report.end()) {
    sample.training = {.since_first = Seconds(*training, "since_first"),
                       .since_last = Seconds(*training, "since_last"),
                       .usual_step = Seconds(*training, "usual_step")};
  }
  // The newest are kept: a script that makes ever more has left the old ones.
  const Json groups = report.value("groups", Json::array());
  std::map<std::string, uint32_t> indices;
  for (size_t i = groups.size() - std::min(groups.size(), kMaxGroups);
       i < groups.size(); ++i) {
    indices[Word(groups.at(i), "name")] = sample.groups.size();
    sample.groups.push_back(ReadGroup(groups.at(i)));
  }
  for (const Json& call : report.value("calls", Json::array())) {
    const auto group = indices.find(Word(call, "group"));
    if (group == indices.end()) continue;
    sample.calls.emplace_back(ReadCall(call)).set_group(group->second);
  }
  if (const auto peer = report.find("peer"); peer != report.end()) {
    sample.transfer.emplace().set_peer(Unsigned(peer->at("rank")));
    sample.transfer->set_sends(peer->at("operation") == "send");
  }
  return sample;
}

}  // namespace

std::optional<CallReport> ParseCallReport(std::string_view line) {
  try {
    const Json json = Json::parse(line, [](int depth, auto, auto&) {
      return depth <= kMaxDepth;  // copying recurses
    });
    CallReport report{.sample = ReadSample(json)};
    if (!absl::SimpleAtoi(Word(json, "ticket"), &report.local_rank))
      return std::nullopt;
    if (json.contains("stack"))
      report.stack = Printable(json.at("stack").get<std::string>());
    return report;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace muster
