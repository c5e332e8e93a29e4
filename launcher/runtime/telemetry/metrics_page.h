// Prometheus's text format. prometheus-cpp comes only as shared libraries,
// which the binary must not need.
#ifndef LAUNCHER_RUNTIME_TELEMETRY_METRICS_PAGE_H_
#define LAUNCHER_RUNTIME_TELEMETRY_METRICS_PAGE_H_

#include <initializer_list>
#include <map>
#include <string>
#include <utility>

namespace muster {

struct Metric {
  const char* name;  // a counter's ends in _total
  const char* help;
};

class MetricsPage {
 public:
  using Labels = std::initializer_list<std::pair<const char*, std::string>>;

  void Add(const Metric& metric, Labels labels, double value);
  std::string Text() const;

 private:
  // The samples of one metric must stand together.
  std::map<std::string, std::string> by_name_;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_TELEMETRY_METRICS_PAGE_H_
