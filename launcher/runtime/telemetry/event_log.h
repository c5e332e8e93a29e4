#ifndef LAUNCHER_RUNTIME_TELEMETRY_EVENT_LOG_H_
#define LAUNCHER_RUNTIME_TELEMETRY_EVENT_LOG_H_

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <utility>
#include <variant>

#include "launcher/runtime/output/console.h"
#include "launcher/runtime/telemetry/options.h"

namespace muster {

// The file of --events; docs/guide/monitoring.md has its schema.
class EventLog {
 public:
  struct RawJson {
    std::string text;
  };
  using Value = std::variant<std::string, int64_t, double, bool, RawJson>;
  using Fields = std::initializer_list<std::pair<const char*, Value>>;

  EventLog(const TelemetryOptions& options, std::string host, Outputs& outputs);

  // Never blocks. Does nothing if no file was asked for.
  void Write(const char* event, const std::string& job_id, Fields fields);
  // Checks that the file has stored all, as Writer::Close does.
  void Check();

 private:
  const std::string host_;
  Outputs& outputs_;
  std::shared_ptr<UniqueFd> descriptor_;
  std::shared_ptr<Destination> file_;
  Console* console_ = nullptr;  // set if the file is stdout or stderr
  bool dropping_ = false;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_TELEMETRY_EVENT_LOG_H_
