#include "launcher/runtime/telemetry/metrics_page.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace muster {

void MetricsPage::Add(const Metric& metric, Labels labels, double value) {
  std::string& text = by_name_[metric.name];
  if (text.empty()) {
    text = absl::StrFormat(
        "# HELP %s %s\n# TYPE %s %s\n", metric.name, metric.help, metric.name,
        absl::EndsWith(metric.name, "_total") ? "counter" : "gauge");
  }
  const std::string pairs =
      absl::StrJoin(labels, ",", [](std::string* out, const auto& label) {
        absl::StrAppend(
            out, label.first, "=\"",
            absl::StrReplaceAll(
                label.second, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}),
            "\"");
      });
  absl::StrAppendFormat(&text, "%s%s %.15g\n", metric.name,
                        pairs.empty() ? "" : absl::StrCat("{", pairs, "}"),
                        value);
}

std::string MetricsPage::Text() const {
  std::string page;
  for (const auto& [name, text] : by_name_) page += text;
  return page;
}

}  // namespace muster
