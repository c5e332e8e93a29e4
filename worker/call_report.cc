#include "worker/call_report.h"

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace muster::worker {
namespace {

using nlohmann::json;

constexpr Clock::duration kLongestTurn = std::chrono::seconds(2);

json Describe(const CallLog::Summary::Call& call) {
  const CallLog::Collective& collective = call.collective;
  json result = {{"group", call.group},
                 {"number", call.number},
                 {"operation", std::string(absl::StripPrefix(
                                   collective.function, "muster_"))},
                 {"ended", false}};
  if (collective.type != nullptr) {
    result["shape"] = absl::StrCat("[", collective.elements, "]");
    result["elements"] = collective.elements;
    result["type"] = collective.type;
  }
  return result;
}

}  // namespace

double CallReportWriter::SecondsStill(Clock::time_point changed,
                                      Clock::time_point now) {
  if (changed != changed_) {
    changed_ = counted_to_ = changed;
    still_ = {};
  }
  still_ += std::clamp(now - counted_to_, {}, kLongestTurn);
  counted_to_ = now;
  return static_cast<double>(std::chrono::floor<Milliseconds>(still_).count()) /
         1000;
}

std::string CallReportWriter::Line(const CallLog::Summary& summary,
                                   Clock::time_point now) {
  json report = {{"ticket", ticket_},
                 {"source", "library"},
                 {"still", SecondsStill(summary.changed, now)},
                 {"groups", json::array()},
                 {"calls", json::array()}};

  for (const CallLog::Summary::Group& group : summary.groups) {
    report["groups"].push_back(
        {{"name", group.name}, {"ranks", group.ranks}, {"begun", group.begun}});
  }
  for (const auto& call : summary.calls)
    report["calls"].push_back(Describe(call));
  if (summary.awaited) {
    report["peer"] = {
        {"operation", summary.awaited->sends ? "send" : "receive"},
        {"rank", summary.awaited->peer}};
  }
  if (summary.pace) {
    report["steps"] = summary.pace->steps;
    report["waited"] = summary.pace->waited;
  }
  return report.dump(-1, ' ', false, json::error_handler_t::replace) + "\n";
}

}  // namespace muster::worker
