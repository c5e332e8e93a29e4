#ifndef LAUNCHER_RUNTIME_TELEMETRY_METRICS_SERVER_H_
#define LAUNCHER_RUNTIME_TELEMETRY_METRICS_SERVER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "common/unique_fd.h"
#include "launcher/base/event/loop.h"
#include "launcher/runtime/net/listener.h"
#include "launcher/runtime/telemetry/metrics_page.h"

namespace muster {

// Answers GET /metrics, one request for each connection. Must live for as long
// as the loop runs.
class MetricsServer {
 public:
  MetricsServer(Loop& loop, UniqueFd listener,
                std::function<void(MetricsPage&)> fill);
  ~MetricsServer();

 private:
  class Scrape;

  void Accept(UniqueFd connection);
  std::string Page() const;

  Loop& loop_;
  const std::function<void(MetricsPage&)> fill_;
  Listener listener_;
  std::map<uint64_t, std::unique_ptr<Scrape>> scrapes_;
  uint64_t last_scrape_ = 0;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_TELEMETRY_METRICS_SERVER_H_
