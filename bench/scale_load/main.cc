// Plays many nodes of a job against a real master on this machine.
#include <getopt.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "bench/scale_load/load.h"
#include "bench/scale_load/scenario.h"
#include "bench/scale_load/witness.h"
#include "common/environment.h"
#include "launcher/base/files.h"
#include "launcher/runtime/process/spawn.h"

namespace muster::load {
namespace {

constexpr char kUsage[] = R"(usage: scale_load --port P --nodes N [OPTIONS]

Joins the job `scale` of N nodes at 127.0.0.1:P, with $MUSTER_TOKEN if it is set.

  --first K         play nodes K to N-1; the workers of the others must end at once
  --master-pid PID  whose CPU time and memory to report
  --quiet SECONDS   for how long the job also runs with nothing but heartbeats
  --static          claim node ranks, as under --rdzv-backend static
  --witness         play only node K, and time its heartbeats)";

uint32_t Number(const char* text) {
  uint32_t number = 0;
  if (!absl::SimpleAtoi(text, &number)) {
    Fail(absl::StrCat("'", text, "' is not a number.\n", kUsage));
  }
  return number;
}

std::optional<Identity> ReadIdentity() {
  const auto token = Lookup(CurrentEnvironment(), "MUSTER_TOKEN");
  if (!token) return std::nullopt;
  absl::StatusOr<Identity> identity = Identity::Derive(*token);
  if (!identity.ok()) Fail(std::string(identity.status().message()));
  return *std::move(identity);
}

[[noreturn]] void Run(int count, char** arguments) {
  constexpr std::array<option, 8> kFlags = {{
      {"port", required_argument, nullptr, 'p'},
      {"nodes", required_argument, nullptr, 'n'},
      {"first", required_argument, nullptr, 'f'},
      {"master-pid", required_argument, nullptr, 'm'},
      {"quiet", required_argument, nullptr, 'q'},
      {"static", no_argument, nullptr, 's'},
      {"witness", no_argument, nullptr, 'w'},
  }};
  Options options{.identity = ReadIdentity()};
  uint32_t port = 0;
  bool witness = false;
  while (true) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there are no threads yet.
    const int flag = getopt_long(count, arguments, "", kFlags.data(), nullptr);
    if (flag == -1) break;
    if (flag == '?') Fail(kUsage);
    if (flag == 'p') port = Number(optarg);
    if (flag == 'n') options.job_nodes = Number(optarg);
    if (flag == 'f') options.first_node = Number(optarg);
    if (flag == 'm') options.master_pid = static_cast<pid_t>(Number(optarg));
    if (flag == 'q') options.quiet_time = absl::Seconds(Number(optarg));
    if (flag == 's') options.static_ranks = true;
    if (flag == 'w') witness = true;
  }
  const auto addresses = Resolve("127.0.0.1", port);
  if (optind < count || port == 0 || port > UINT16_MAX || !addresses.ok() ||
      options.first_node >= options.job_nodes ||
      (!witness && options.master_pid <= 0)) {
    Fail(kUsage);
  }
  options.master = addresses->front();

  RaiseOpenFileLimit();
  std::signal(SIGPIPE, SIG_IGN);
  if (witness) RunWitness(options);
  RunScenario(options);
}

}  // namespace

void Succeed(const std::string& output) {
  WriteFully(STDOUT_FILENO, output);
  _exit(0);
}

void Fail(const std::string& problem) {
  WriteFully(STDERR_FILENO, absl::StrCat("scale_load: ", problem, "\n"));
  _exit(1);
}

}  // namespace muster::load

int main(int argc, char** argv) { muster::load::Run(argc, argv); }
