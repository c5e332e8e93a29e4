#include "launcher/runtime/telemetry/event_log.h"

#include <nlohmann/json.hpp>
#include <type_traits>

#include "absl/time/clock.h"

namespace muster {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;
// Events cannot be slowed as a worker can, and must not fill the memory.
constexpr uint64_t kMaxUnwrittenBytes = 64 << 20;

Json ToJson(const EventLog::Value& value) {
  return std::visit(
      []<typename T>(const T& held) {
        if constexpr (std::is_same_v<T, EventLog::RawJson>) {
          return Json::parse(held.text, nullptr, /*allow_exceptions=*/false);
        } else {
          return Json(held);
        }
      },
      value);
}

}  // namespace

EventLog::EventLog(const TelemetryOptions& options, std::string host,
                   Outputs& outputs)
    : host_(std::move(host)),
      outputs_(outputs),
      descriptor_(options.events_file) {
  if (!descriptor_) return;
  if (options.events_path == "/dev/stdout") console_ = &outputs.out();
  if (options.events_path == "/dev/stderr") console_ = &outputs.err();
  file_ =
      std::make_shared<Destination>(options.events_path, descriptor_->get());
}

void EventLog::Write(const char* event, const std::string& job_id,
                     Fields fields) {
  if (!file_) return;
  Writer& writer = console_ != nullptr ? console_->writer() : outputs_.files();
  const bool stuck = writer.unwritten_bytes() > kMaxUnwrittenBytes;
  if (!std::exchange(dropping_, stuck) && stuck) {
    outputs_.Say("warning: " + file_->name +
                 " is not being written, so events are lost until it is.");
  }
  if (stuck) return outputs_.NoteFailure();
  Json line = {{"format_version", kFormatVersion},
               {"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", absl::Now(),
                                         absl::UTCTimeZone())},
               {"event", event},
               {"job_id", job_id},
               {"host", host_}};
  for (const auto& [name, value] : fields) line[name] = ToJson(value);
  const std::string text = line.dump(-1, ' ', /*ensure_ascii=*/false,
                                     Json::error_handler_t::replace) +
                           "\n";
  console_ != nullptr ? console_->WriteWhole(text) : writer.Write(file_, text);
}

void EventLog::Check() {
  if (file_ && console_ == nullptr) outputs_.files().Close(file_);
}

}  // namespace muster
