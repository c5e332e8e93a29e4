#include "common/links/measure.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/links/transfer.h"
#include "common/status_macros.h"
#include "common/unique_fd.h"

namespace muster {
namespace {

using links::Now;

// The kernel repeats a lost handshake only after a second, which would make a
// lossy link look dead. So new attempts join the race at this interval.
constexpr absl::Duration kAttemptInterval = absl::Milliseconds(100);

absl::Status ErrorOf(int number) {
  return absl::UnavailableError(
      absl::AsciiStrToLower(std::generic_category().message(number)));
}

struct Attempt {
  UniqueFd fd;
  const addrinfo* address = nullptr;
  absl::Duration started;
  bool has_asked = false;
  // Set once the server has answered.
  absl::Duration answer_time;
  uint64_t machine = 0;
};

absl::Status Start(Attempt& attempt) {
  const addrinfo& to = *attempt.address;
  attempt.fd.Reset(
      socket(to.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!attempt.fd.valid()) return ErrorOf(errno);
  const int on = 1;
  setsockopt(attempt.fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  // Closing drops what is queued, which would disturb the next transfer.
  const linger reset = {1, 0};
  setsockopt(attempt.fd.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  if (connect(attempt.fd.get(), to.ai_addr, to.ai_addrlen) != 0 &&
      errno != EINPROGRESS) {
    return ErrorOf(errno);
  }
  return absl::OkStatus();
}

// Takes the next step on a socket that is ready. True if that was the last.
absl::StatusOr<bool> Advance(Attempt& attempt, const links::Request& request) {
  if (!std::exchange(attempt.has_asked, true)) {
    if (send(attempt.fd.get(), &request, sizeof request, MSG_NOSIGNAL) < 0) {
      return ErrorOf(errno);
    }
    return false;
  }
  if (recv(attempt.fd.get(), &attempt.machine, sizeof attempt.machine, 0) !=
      sizeof attempt.machine) {
    return absl::UnavailableError("the other end hung up");
  }
  attempt.answer_time = Now() - attempt.started;
  return true;
}

// Returns the first attempt that the server answers. Fails early once every
// address has failed.
absl::StatusOr<Attempt> Connect(std::vector<const addrinfo*> addresses,
                                const links::Request& request,
                                absl::Duration deadline) {
  std::vector<Attempt> attempts;
  absl::Status failure;
  const auto give_up = [&](Attempt& attempt, absl::Status why) {
    attempt.fd.Reset();
    std::erase(addresses, attempt.address);
    failure = std::move(why);
  };
  absl::Duration next_attempt = Now();
  while (!addresses.empty()) {
    if (Now() >= deadline) return absl::DeadlineExceededError("no answer");
    if (Now() >= next_attempt) {
      attempts.push_back(
          {.address = addresses[attempts.size() % addresses.size()],
           .started = Now()});
      if (const absl::Status status = Start(attempts.back()); !status.ok()) {
        give_up(attempts.back(), status);
        continue;
      }
      next_attempt = Now() + kAttemptInterval;
    }
    std::vector<pollfd> fds;
    for (const Attempt& attempt : attempts) {
      const int16_t event = attempt.has_asked ? POLLIN : POLLOUT;
      fds.push_back({attempt.fd.get(), event, 0});
    }
    poll(fds.data(), fds.size(),
         links::MillisecondsUntil(std::min(next_attempt, deadline)));
    for (size_t i = 0; i < fds.size(); ++i) {
      if (fds[i].revents == 0) continue;
      const absl::StatusOr<bool> answered = Advance(attempts[i], request);
      if (!answered.ok()) {
        give_up(attempts[i], answered.status());
      } else if (*answered) {
        return std::move(attempts[i]);
      }
    }
  }
  return failure;
}

double Rate(const links::Transfer& transfer) {
  return static_cast<double>(transfer.bytes) /
         absl::ToDoubleSeconds(transfer.time);
}

double CpuWait(const links::Transfer& transfer) {
  return std::min(absl::FDivDuration(transfer.cpu_wait, transfer.time), 1.0);
}

absl::StatusOr<LinkFigures> Measure(
    const std::vector<const addrinfo*>& addresses, links::Request request,
    absl::Duration deadline) {
  LinkFigures figures = {.latency = absl::InfiniteDuration()};
  const auto run = [&](int transfers_left) -> absl::StatusOr<links::Transfer> {
    ASSIGN_OR_RETURN(const Attempt link, Connect(addresses, request, deadline));
    const links::Channel channel = {
        link.fd.get(), Now() + (deadline - Now()) / transfers_left};
    const char begin = 0;
    channel.Write(&begin, 1);
    const links::Transfer transfer = request.server_sends != 0
                                         ? ReceiveData(channel, request.bytes)
                                         : SendData(channel, request.bytes);
    // As when a switch drops large packets.
    if (transfer.bytes == 0) {
      return absl::DeadlineExceededError("it connects, but no data arrived");
    }
    figures.latency = std::min(
        figures.latency,
        links::ShortestRoundTrip(channel.fd).value_or(link.answer_time));
    figures.same_machine =
        link.machine != 0 && link.machine == links::MachineId();
    return transfer;
  };
  ASSIGN_OR_RETURN(const links::Transfer out, run(2));
  request.server_sends = 1;
  ASSIGN_OR_RETURN(const links::Transfer in, run(1));
  figures.bytes_per_second_out = Rate(out);
  figures.bytes_per_second_in = Rate(in);
  figures.resent_out = out.resent;
  figures.resent_in = in.resent;
  figures.cpu_wait_out = CpuWait(out);
  figures.cpu_wait_in = CpuWait(in);
  return figures;
}

}  // namespace

LinkFigures MeasureLink(const std::string& host, uint32_t port, uint64_t key,
                        size_t bytes, absl::Duration limit) {
  const absl::Duration deadline = Now() + limit;
  const addrinfo hints = {.ai_flags = AI_NUMERICSERV,
                          .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(host.c_str(), absl::StrCat(port).c_str(), &hints, &first) !=
      0) {
    return {.problem = absl::StrCat("cannot find the address of ", host)};
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first,
                                                             freeaddrinfo);
  std::vector<const addrinfo*> addresses;
  for (const addrinfo* a = first; a != nullptr; a = a->ai_next) {
    addresses.push_back(a);
  }
  const links::Request request = {
      .key = key,
      .bytes = std::max<size_t>(bytes, 1),
      .limit_ms = static_cast<uint32_t>(links::MillisecondsUntil(deadline))};
  absl::StatusOr<LinkFigures> figures = Measure(addresses, request, deadline);
  if (figures.ok()) return *std::move(figures);
  std::string problem(figures.status().message());
  if (absl::IsDeadlineExceeded(figures.status())) {
    absl::StrAppend(&problem, " within ", absl::FormatDuration(limit));
  }
  return {.problem = problem};
}

}  // namespace muster
