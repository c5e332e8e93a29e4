#include "launcher/runtime/telemetry/metrics_server.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/version.h"
#include "launcher/runtime/telemetry/http_request.h"

namespace muster {
namespace {

constexpr size_t kMaxScrapes = 64;
constexpr absl::Duration kScrapeTime = absl::Seconds(10);

constexpr Metric kBuild = {"muster_build_info", "The version of muster."};

std::string Response(HttpStatus status, const char* reason,
                     const std::string& body) {
  return absl::StrFormat(
      "HTTP/1.1 %d %s\r\n"
      "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
      "Content-Length: %d\r\nConnection: close\r\n\r\n%s",
      static_cast<int>(status), reason, body.size(), body);
}

}  // namespace

class MetricsServer::Scrape {
 public:
  Scrape(MetricsServer& server, uint64_t number, UniqueFd connection)
      : server_(server),
        number_(number),
        connection_(std::move(connection)),
        watch_(server.loop_, connection_.get(),
               [this](FdWatch::Events) { unsent_.empty() ? Read() : Write(); }),
        deadline_(server.loop_, [this] { End(); }) {
    deadline_.Start(kScrapeTime);
  }

 private:
  void Read() {
    std::array<char, 8192> buffer{};
    const ssize_t size = read(connection_.get(), buffer.data(), buffer.size());
    if (size < 0 && errno == EAGAIN) return;
    if (size <= 0) return End();
    received_.append(buffer.data(), size);
    const std::optional<HttpStatus> status = StatusForRequest(received_);
    if (!status) return;
    unsent_ = Answer(*status);
    watch_.WaitFor({.write = true});
  }

  std::string Answer(HttpStatus status) const {
    switch (status) {
      case HttpStatus::kOk:
        return Response(status, "OK", server_.Page());
      case HttpStatus::kNotFound:
        return Response(status, "Not Found", "The metrics are at /metrics.\n");
      case HttpStatus::kNotImplemented:
        return Response(status, "Not Implemented", "");
      default:
        return Response(status, "Bad Request", "");
    }
  }

  void Write() {
    const ssize_t size =
        send(connection_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
    if (size < 0 && errno == EAGAIN) return;
    if (size < 0 || unsent_.erase(0, size).empty()) End();
  }

  void End() { server_.scrapes_.erase(uint64_t{number_}); }

  MetricsServer& server_;
  const uint64_t number_;
  UniqueFd connection_;
  FdWatch watch_;
  Timer deadline_;
  std::string received_;
  std::string unsent_;
};

MetricsServer::MetricsServer(Loop& loop, UniqueFd listener,
                             std::function<void(MetricsPage&)> fill)
    : loop_(loop),
      fill_(std::move(fill)),
      listener_(loop, std::move(listener),
                [this](UniqueFd fd) { Accept(std::move(fd)); }) {}

MetricsServer::~MetricsServer() = default;

void MetricsServer::Accept(UniqueFd connection) {
  if (scrapes_.size() == kMaxScrapes) scrapes_.erase(scrapes_.begin());
  ++last_scrape_;
  scrapes_[last_scrape_] =
      std::make_unique<Scrape>(*this, last_scrape_, std::move(connection));
}

std::string MetricsServer::Page() const {
  MetricsPage page;
  page.Add(kBuild, {{"version", kVersion}}, 1);
  fill_(page);
  return page.Text();
}

}  // namespace muster
