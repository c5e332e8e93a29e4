#include "launcher/runtime/telemetry/http_request.h"

#include <gtest/gtest.h>

#include <optional>
#include <string>

namespace muster {
namespace {

using enum HttpStatus;

TEST(StatusForRequestTest, JudgesEachRequestHoweverItIsSplit) {
  const struct {
    std::string request;
    std::optional<HttpStatus> want;
  } kCases[] = {
      {"GET /metrics HTTP/1.1\r\nHost: a:9400\r\nAccept: */*\r\n\r\n", kOk},
      {"GET /metrics?x=1 HTTP/1.0\r\n\r\n", kOk},
      {"GET /metrics HTTP/1.1\nHost:\n\n", kOk},
      {"\r\nGET  /metrics  HTTP/1.1\r\n\r\n", kOk},
      {"GET /metrics\r\n\r\n", kOk},
      {"GET /metrics HTTP/1.1\r\nA: b\r\n\tc\r\n\r\n", kOk},
      {"GET /metrics HTTP/1.1\r\nContent-Length: 9\r\n\r\n\x01", kOk},

      {"GET / HTTP/1.1\r\n\r\n", kNotFound},
      {"GET /metrics/ HTTP/1.1\r\n\r\n", kNotFound},
      {"GET /?/metrics HTTP/1.1\r\n\r\n", kNotFound},
      {"GET http://a/metrics HTTP/1.1\r\n\r\n", kNotFound},

      {"POST /metrics HTTP/1.1\r\n\r\n", kNotImplemented},
      {"HEAD /other HTTP/1.1\r\n\r\n", kNotImplemented},
      {"OPTIONS * HTTP/1.1\r\n\r\n", kNotImplemented},
      {"CONNECT a:443 HTTP/1.1\r\n\r\n", kNotImplemented},

      {"\x16\x03\x01", kBadRequest},
      {"SSH-2.0", kBadRequest},
      {"PRI * HTTP/2.0\r\n\r\n", kBadRequest},
      {"get", kBadRequest},
      {"GE ", kBadRequest},
      {" GET", kBadRequest},
      {"GET\r\n", kBadRequest},
      {"GET \r\n", kBadRequest},
      {"GET metrics HTTP/1.1\r\n", kBadRequest},
      {"GET /\x01 HTTP/1.1\r\n", kBadRequest},
      {"GET /metrics HTTP/1\r\n", kBadRequest},
      {"GET /metrics HTTP/1.1 more\r\n", kBadRequest},
      {"GET /metrics HTTP/1.1\r\nno colon\r\n", kBadRequest},
      {"GET /metrics HTTP/1.1\r\nA/b: c\r\n", kBadRequest},
      {"GET /metrics HTTP/1.1\r\nA: b\rc\r\n", kBadRequest},
      {"POST /metrics HTTP/1.1\r\n: no name\r\n", kBadRequest},

      {"", std::nullopt},
      {"\r\n\r\n", std::nullopt},
      {"GE", std::nullopt},
      {"POST /metrics HTTP/1.1\r\n", std::nullopt},
      {"GET /metrics HTTP/1.1\r\nHost: a\r\n\r", std::nullopt},
  };
  for (const auto& [request, want] : kCases) {
    SCOPED_TRACE(testing::PrintToString(request));
    EXPECT_EQ(StatusForRequest(request), want);
    for (size_t cut = 0; cut < request.size(); ++cut) {
      const auto early = StatusForRequest(request.substr(0, cut));
      EXPECT_TRUE(!early || early == want) << cut;
    }
  }
}

TEST(StatusForRequestTest, TakesAHeadOf80KiBAndNoMore) {
  const auto head = [](size_t size) {
    std::string text = "GET /metrics HTTP/1.1\r\nCookie: ";
    text.resize(size - 4, 'x');
    return text + "\r\n\r\n";
  };
  EXPECT_EQ(StatusForRequest(head(80 << 10) + "body"), kOk);
  EXPECT_EQ(StatusForRequest(head((80 << 10) + 1)), kBadRequest);
  EXPECT_EQ(StatusForRequest(std::string((80 << 10) + 1, '\n')), kBadRequest);
}

}  // namespace
}  // namespace muster
