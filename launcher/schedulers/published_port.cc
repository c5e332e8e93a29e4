#include "launcher/schedulers/published_port.h"

#include <poll.h>

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "launcher/base/event/background.h"
#include "launcher/base/files.h"
#include "launcher/base/wording.h"
#include "launcher/runtime/net/sockets.h"

namespace muster {
namespace {

constexpr char kKey[] = "muster/master-port";

constexpr absl::Duration kConnectTime = absl::Seconds(3);
constexpr absl::Duration kFirstRetry = absl::Milliseconds(1);
constexpr absl::Duration kLongestRetry = absl::Milliseconds(200);
constexpr absl::Duration kQuietWait = absl::Seconds(2);
constexpr size_t kOwnStoreBytes = 16 << 20;

std::string StoreName(const Bootstrap& bootstrap) {
  return absl::StrFormat("the store at MASTER_ADDR=%s, MASTER_PORT=%d",
                         bootstrap.master_addr, bootstrap.master_port);
}

// A rank 0 that was killed leaves its key behind.
absl::StatusOr<uint32_t> LivePort(StoreClient& store, const std::string& host) {
  ASSIGN_OR_RETURN(const std::string value, store.Get());
  uint32_t port = 0;
  if (!absl::SimpleAtoi(value, &port)) {
    return absl::NotFoundError("rank 0 has not initialized");
  }
  ASSIGN_OR_RETURN(const auto addresses, Resolve(host, port));
  const absl::Status connected = Connect(addresses, kConnectTime).status();
  if (connected.ok()) return port;
  return absl::NotFoundError(
      absl::StrCat("it names port ", port, ": ", connected.message()));
}

}  // namespace

absl::StatusOr<std::unique_ptr<PublishedPort>> PublishedPort::Publish(
    Loop& loop, const Bootstrap& bootstrap) {
  ASSIGN_OR_RETURN(const UniqueFd probe, Listen("", 0));
  std::unique_ptr<PublishedPort> published(
      new PublishedPort(OwnEnd(probe.get()).Port()));

  absl::StatusOr<UniqueFd> socket = Listen("", bootstrap.master_port);
  if (socket.ok()) {
    published->Serve(loop, *std::move(socket));
    return published;
  }
  if (!absl::IsAlreadyExists(socket.status())) return socket.status();

  StoreClient& store = published->foreign_store_.emplace(
      bootstrap.master_addr, bootstrap.master_port, kKey);
  absl::StatusOr<std::string> value = store.Get();
  if (value.ok()) {
    value = store.CompareAndSet(*value, absl::StrCat(published->port_));
  }
  if (value.ok()) return published;
  published->foreign_store_.reset();
  return absl::UnavailableError(
      absl::StrCat("Cannot use ", StoreName(bootstrap), ": ",
                   value.status().message(), ". Choose another port."));
}

void PublishedPort::Serve(Loop& loop, UniqueFd socket) {
  StoreClient client("127.0.0.1", OwnEnd(socket.get()).Port(), kKey);
  own_store_.emplace(loop,
                     StoreLimits{.max_value_bytes = kOwnStoreBytes,
                                 .max_total_bytes = kOwnStoreBytes},
                     [](const std::string&) {});
  listener_.emplace(loop, std::move(socket),
                    [this](UniqueFd fd) { own_store_->Serve(std::move(fd)); });
  InBackground(
      loop,
      [client = std::move(client), port = port_]() mutable {
        return client.CompareAndSet("", absl::StrCat(port));
      },
      [](const auto&) {});
}

PublishedPort::~PublishedPort() {
  if (foreign_store_) {
    foreign_store_->CompareAndSet(absl::StrCat(port_), "").IgnoreError();
  }
}

absl::StatusOr<uint32_t> ReadPublishedPort(const Bootstrap& bootstrap,
                                           absl::Duration timeout, int worker) {
  StoreClient store(bootstrap.master_addr, bootstrap.master_port, kKey);
  const absl::Time began = MonotonicNow();
  bool complained = false;
  for (absl::Duration delay = kFirstRetry;;
       delay = std::min(delay * 1.3, kLongestRetry)) {
    absl::StatusOr<uint32_t> port = LivePort(store, bootstrap.master_addr);
    if (port.ok()) return port;
    const std::string trouble =
        absl::StrCat(StoreName(bootstrap), ": ", port.status().message());
    const absl::Duration waited = MonotonicNow() - began;
    if (waited >= timeout) {
      return absl::UnavailableError(
          absl::StrCat("The job could not form in ", Brief(timeout),
                       ". Missing: rank 0, at ", trouble, "."));
    }
    if (waited >= kQuietWait && !std::exchange(complained, true)) {
      WriteFully(STDERR_FILENO,
                 Printable("muster: waiting for " + trouble + "\n"));
    }
    pollfd closed{.fd = worker, .events = POLLRDHUP};
    if (poll(&closed, 1, static_cast<int>(absl::ToInt64Milliseconds(delay))) >
        0) {
      return absl::CancelledError("The worker has given up.");
    }
  }
}

}  // namespace muster
