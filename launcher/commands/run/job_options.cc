#include "launcher/commands/run/job_options.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/bootstrap.h"
#include "common/host_list.h"
#include "common/status_macros.h"
#include "common/version.h"
#include "launcher/base/files.h"
#include "launcher/base/random_id.h"
#include "launcher/base/wording.h"
#include "launcher/commands/run/meeting_place.h"
#include "launcher/commands/run/security_options.h"
#include "launcher/config/command_line.h"
#include "launcher/runtime/net/sockets.h"

namespace muster {
namespace {

using absl::ToInt64Microseconds;

constexpr absl::Duration kLastGenerationLease = absl::Minutes(5);

const std::vector<std::string>& ConfKeys() {
  static const auto* const keys = new std::vector<std::string>{
      "join_timeout", "timeout", "read_timeout", "last_call_timeout",
      "keep_alive_interval", "keep_alive_max_attempt", "is_host", "store_type",
      "store_max_value_mb", "store_max_total_mb", "kv_quota_mb",
      // torchrun's, with nothing to set here.
      "close_timeout", "heartbeat_timeout", "rank", "use_libuv"};
  return *keys;
}

absl::StatusOr<Settings> ReadConf(const Settings& flags,
                                  std::vector<std::string>& remarks) {
  Settings conf;
  const Setting* given = flags.Find("rdzv-conf");
  if (given == nullptr) return conf;
  for (const absl::string_view entry :
       absl::StrSplit(given->value, ',', absl::SkipWhitespace())) {
    std::pair<std::string, std::string> pair =
        absl::StrSplit(entry, absl::MaxSplits('=', 1));
    auto& [key, value] = pair;
    absl::StripAsciiWhitespace(&key);
    absl::StripAsciiWhitespace(&value);
    if (key.empty() || value.empty()) {
      return given->Invalid("a list of the form key=value,key=value");
    }
    conf.Set(key, {absl::StrCat(key, " in ", given->source), value});
    if (std::ranges::count(ConfKeys(), key) > 0) continue;
    const std::optional<std::string> meant = Suggest(key, ConfKeys());
    remarks.push_back(absl::StrCat(
        "warning: ", key, " in ", given->source, " is unknown, and ignored.",
        meant ? absl::StrCat(" Did you mean ", *meant, "?") : ""));
  }
  if (conf.Text("store_type", "tcp") != "tcp") {
    return conf.Find("store_type")
        ->Invalid(
            "tcp: nodes meet at a master. Give --rdzv-endpoint HOST:PORT");
  }
  return conf;
}

absl::Status ReadSize(const Settings& flags, proto::JobRules& rules) {
  const Setting nnodes =
      flags.Has("nnodes") ? *flags.Find("nnodes") : Setting{"--nnodes", "1"};
  const std::optional<NumberRange> size = ParseRange(nnodes.value, ':');
  if (!size || size->first < 1 || size->last > kMaxWorldSize) {
    return nnodes.Invalid("N or MIN:MAX, with 1 <= MIN <= MAX");
  }
  rules.set_min_nodes(size->first);
  rules.set_max_nodes(size->last);
  return absl::OkStatus();
}

absl::Status ReadMultiple(const Settings& flags, proto::JobRules& rules) {
  ASSIGN_OR_RETURN(const uint32_t multiple,
                   flags.Int("node-multiple", 1, 1, kAny));
  if (rules.max_nodes() - rules.max_nodes() % multiple < rules.min_nodes()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("no size that --nnodes allows is a multiple of "
                        "--node-multiple %d. Change one of them.",
                        multiple));
  }
  rules.set_node_multiple(multiple);
  return absl::OkStatus();
}

absl::Status ReadTimes(const Settings& flags, const Settings& conf,
                       NodeOptions& options) {
  proto::JobRules& rules = *options.agent.hello.mutable_rules();
  ASSIGN_OR_RETURN(
      absl::Duration join,
      conf.Time("timeout", absl::Minutes(rules.static_ranks() ? 15 : 10)));
  ASSIGN_OR_RETURN(join, conf.Time("join_timeout", join));
  ASSIGN_OR_RETURN(options.agent.connect_timeout,
                   conf.Time("read_timeout", join));
  ASSIGN_OR_RETURN(const absl::Duration last_call,
                   conf.Time("last_call_timeout", absl::Seconds(30)));
  rules.set_join_timeout_us(ToInt64Microseconds(join));
  rules.set_last_call_us(ToInt64Microseconds(last_call));

  ASSIGN_OR_RETURN(absl::Duration interval,
                   conf.Time("keep_alive_interval", absl::Seconds(5)));
  double attempts = 3;
  if (const Setting* given = conf.Find("keep_alive_max_attempt");
      given != nullptr &&
      !(absl::SimpleAtod(given->value, &attempts) && attempts > 0)) {
    return given->Invalid("a number above 0");
  }
  absl::Duration lease = std::min(interval * attempts, kForEver);
  if (lease < absl::Milliseconds(30)) {
    return absl::InvalidArgumentError(
        "keep_alive_interval times keep_alive_max_attempt is the lease, and "
        "must be at least 0.03 seconds.");
  }
  if (options.hosting == Hosting::kAlone) lease = interval = kForEver;
  const bool chosen =
      conf.Has("keep_alive_interval") || conf.Has("keep_alive_max_attempt");
  rules.set_lease_us(ToInt64Microseconds(lease));
  rules.set_last_generation_lease_us(ToInt64Microseconds(
      chosen ? lease : std::max(lease, kLastGenerationLease)));
  // One lost heartbeat must not cost the lease.
  rules.set_heartbeat_interval_us(
      ToInt64Microseconds(std::min(interval, lease / 3)));

  // Slurm and Kubernetes send their SIGKILL after 30 seconds.
  const bool scheduled = Lookup(options.environment, "SLURM_JOB_ID") ||
                         Lookup(options.environment, "KUBERNETES_SERVICE_HOST");
  absl::Duration grace = absl::Seconds(scheduled ? 25 : 30);
  constexpr char kGraceVariable[] = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT";
  if (const auto value = Lookup(options.environment, kGraceVariable)) {
    ASSIGN_OR_RETURN(grace, (Setting{kGraceVariable, *value}.Time()));
  }
  ASSIGN_OR_RETURN(options.agent.grace, flags.Time("shutdown-timeout", grace));
  ASSIGN_OR_RETURN(options.agent.hang_timeout,
                   flags.Time("hang-timeout", absl::ZeroDuration()));
  return absl::OkStatus();
}

absl::Status ReadRestarts(const Settings& flags, proto::JobRules& rules) {
  ASSIGN_OR_RETURN(const int max_restarts,
                   flags.Int("max-restarts", 0, 0, kAny));
  ASSIGN_OR_RETURN(const absl::Duration max_delay,
                   flags.Time("max-restart-delay", absl::Seconds(15)));
  rules.set_max_restarts(max_restarts);
  rules.set_max_restart_delay_us(ToInt64Microseconds(max_delay));
  rules.set_failover(flags.Has("failover"));
  if (rules.failover() && !IsElastic(rules)) {
    return absl::InvalidArgumentError(
        "--failover needs an elastic job. Give --nnodes MIN:MAX, "
        "--rdzv-backend c10d and an --rdzv-endpoint.");
  }

  const Setting* statuses = flags.Find("no-restart-on");
  if (statuses == nullptr) return absl::OkStatus();
  for (const absl::string_view run : absl::StrSplit(statuses->value, ',')) {
    const std::optional<NumberRange> range = ParseRange(run);
    if (!range || range->first < 1 || range->last > 255) {
      return statuses->Invalid(
          "exit statuses from 1 to 255, such as 2,64-78. Signal N is 128+N");
    }
    for (uint32_t status = range->first; status <= range->last; ++status) {
      rules.add_no_restart_on(static_cast<int>(status));
    }
  }
  return absl::OkStatus();
}

void Introduce(const Settings& flags, NodeOptions& options) {
  const Environment& environment = options.environment;
  proto::Hello& hello = options.agent.hello;
  hello.set_protocol(kProtocolVersion);
  hello.set_version(kVersion);
  hello.set_node_id(RandomId());
  hello.set_host(Printable(HostName()));
  hello.set_pid(getpid());
  // As NCCL tells hosts apart.
  hello.set_machine(Printable(
      Lookup(environment, "NCCL_HOSTID")
          .value_or(hello.host() +
                    ReadFile("/proc/sys/kernel/random/boot_id").value_or(""))));
  hello.set_role(Printable(flags.Text("role", "default")));
  hello.set_address(Printable(flags.Text("local-addr", "")));
  hello.set_address_given(!hello.address().empty());
}

}  // namespace

absl::Status ReadJobOptions(const Settings& flags, NodeOptions& options) {
  Introduce(flags, options);
  proto::JobRules& rules = *options.agent.hello.mutable_rules();
  ASSIGN_OR_RETURN(const Settings conf, ReadConf(flags, options.remarks));
  RETURN_IF_ERROR(ReadSize(flags, rules));
  RETURN_IF_ERROR(ReadMeetingPlace(flags, conf, options));
  RETURN_IF_ERROR(ReadMultiple(flags, rules));
  RETURN_IF_ERROR(ReadRestarts(flags, rules));
  RETURN_IF_ERROR(ReadTimes(flags, conf, options));
  RETURN_IF_ERROR(ReadSecurityOptions(flags, options));

  ASSIGN_OR_RETURN(const uint64_t quota_mb,
                   conf.Int("kv_quota_mb", 0, 1, kAny));
  rules.set_kv_quota_bytes(quota_mb << 20);

  for (const auto& [key, bytes] :
       {std::pair("store_max_value_mb", &options.store_limits.max_value_bytes),
        std::pair("store_max_total_mb",
                  &options.store_limits.max_total_bytes)}) {
    if (!conf.Has(key)) continue;
    ASSIGN_OR_RETURN(const size_t megabytes, conf.Find(key)->Int(1, kAny));
    *bytes = megabytes << 20;
  }
  return absl::OkStatus();
}

}  // namespace muster
