#include "launcher/runtime/frameworks/pmi/service.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace muster {
namespace {

constexpr size_t kMaxKeyBytes = 64;
constexpr size_t kMaxValueBytes = 1024;
// The limit on one node's puts, so that its arrival at a barrier always fits in
// one message.
constexpr size_t kMaxBytesPut = size_t{12} << 20;
constexpr char kBarrierOut[] = "cmd=barrier_out rc=0\n";

absl::Status Violation(absl::string_view line, const char* problem) {
  return absl::InvalidArgumentError(
      absl::StrFormat("wrote '%s' to PMI_FD, %s", line.substr(0, 80), problem));
}

}  // namespace

std::optional<PmiRequest> ParsePmiRequest(absl::string_view line) {
  PmiRequest request;
  while (true) {
    line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
    if (line.empty()) return request;
    const size_t mark = line.find_first_of("= ");
    if (mark == 0 || mark >= line.size() || line[mark] != '=') {
      return std::nullopt;
    }
    const std::string name(line.substr(0, mark));
    line.remove_prefix(mark + 1);
    const absl::string_view value = name == "value" || name == "message"
                                        ? line
                                        : line.substr(0, line.find(' '));
    request[name] = std::string(value);
    line.remove_prefix(value.size());
  }
}

PmiService::PmiService(std::string job_name,
                       const std::vector<uint32_t>& node_sizes,
                       uint32_t workers)
    : job_name_(std::move(job_name)),
      world_size_(std::reduce(node_sizes.begin(), node_sizes.end())),
      clients_(workers),
      values_{{"PMI_process_mapping", ProcessMapping(node_sizes)}} {}

absl::StatusOr<PmiService::Step> PmiService::OnLine(uint32_t local_rank,
                                                    absl::string_view line) {
  Client& client = clients_[local_rank];
  if (client.in_spawn || line == "mcmd=spawn") return OnSpawnLine(client, line);
  PmiRequest request = ParsePmiRequest(line).value_or(PmiRequest());
  const std::string command = request["cmd"];
  if (command.empty()) return Violation(line, "which is not PMI-1");
  if (command == "abort") {
    int code = 0;
    return Step{.abort_code =
                    absl::SimpleAtoi(request["exitcode"], &code) ? code : 1};
  }
  if (client.in_barrier) return Violation(line, "while in a barrier");
  if (client.in_session == (command == "init")) {
    return Violation(line, client.in_session ? "a second time" : "before init");
  }
  if (command == "barrier_in") {
    client.in_barrier = true;
    return Step{.barrier = std::exchange(client.puts, {})};
  }
  const std::optional<std::string> answer = Answer(client, request);
  if (!answer) return Violation(line, "which is not PMI-1");
  return Step{.reply = absl::StrCat("cmd=", *answer, "\n")};
}

// The requests for several programs are answered once, after the last.
PmiService::Step PmiService::OnSpawnLine(Client& client,
                                         absl::string_view line) {
  client.in_spawn = line != "endcmd";
  if (absl::ConsumePrefix(&line, "totspawns=")) {
    client.spawns_total = std::string(line);
  } else if (absl::ConsumePrefix(&line, "spawnssofar=")) {
    client.more_spawns = line != client.spawns_total;
  }
  if (client.in_spawn || client.more_spawns) return {};
  return {.reply = "cmd=spawn_result rc=1 msg=not_supported\n"};
}

std::optional<std::string> PmiService::Answer(Client& client,
                                              PmiRequest& request) {
  const std::string& command = request["cmd"];
  if (command == "init") {
    client.in_session = request["pmi_version"] == "1";
    return absl::StrCat("response_to_init pmi_version=1 pmi_subversion=1 rc=",
                        client.in_session ? 0 : 1);
  }
  if (command == "finalize") {
    client.in_session = false;
    return "finalize_ack rc=0";
  }
  if (command == "put") return Put(client, request["key"], request["value"]);
  if (command == "get") {
    // It must not wait: MPICH asks for keys that need not exist.
    const auto found = values_.find(request["key"]);
    return found == values_.end() ? "get_result rc=1 msg=not_found"
                                  : "get_result rc=0 value=" + found->second;
  }
  if (command == "get_maxes") {
    return absl::StrFormat(
        "maxes rc=0 kvsname_max=256 keylen_max=%d vallen_max=%d", kMaxKeyBytes,
        kMaxValueBytes);
  }
  if (command == "get_appnum") return "appnum rc=0 appnum=0";
  if (command == "get_my_kvsname")
    return "my_kvsname rc=0 kvsname=" + job_name_;
  if (command == "get_universe_size") {
    return absl::StrCat("universe_size rc=0 size=", world_size_);
  }
  if (command == "publish_name" || command == "unpublish_name" ||
      command == "lookup_name") {
    return absl::StrCat(absl::StripSuffix(command, "name"),
                        "result rc=1 msg=not_supported");
  }
  return std::nullopt;
}

std::string PmiService::Put(Client& client, const std::string& key,
                            const std::string& value) {
  if (key.empty() || key.size() > kMaxKeyBytes ||
      value.size() > kMaxValueBytes) {
    return "put_result rc=1 msg=bad_length";
  }
  const std::string entry = absl::StrCat(key, " ", value, "\n");
  if (bytes_put_ + entry.size() > kMaxBytesPut) {
    return "put_result rc=1 msg=over_12_MiB_from_one_node";
  }
  bytes_put_ += entry.size();
  client.puts += entry;
  values_[key] = value;
  return "put_result rc=0";
}

std::string PmiService::LeaveBarrier(
    uint32_t local_rank, const std::vector<absl::string_view>& puts) {
  Client& client = clients_[local_rank];
  // All workers get the same data, so only the first to leave merges it.
  if (++client.barriers_passed > barriers_merged_) {
    barriers_merged_ = client.barriers_passed;
    for (const absl::string_view entries : puts) {
      for (const absl::string_view entry :
           absl::StrSplit(entries, '\n', absl::SkipEmpty())) {
        std::pair<std::string, std::string> pair =
            absl::StrSplit(entry, absl::MaxSplits(' ', 1));
        values_[pair.first] = std::move(pair.second);
      }
    }
  }
  if (client.barriers_skipped > 0) {
    --client.barriers_skipped;
    return "";
  }
  client.in_barrier = false;
  return kBarrierOut;
}

std::string PmiService::SkipBarrier(uint32_t local_rank) {
  Client& client = clients_[local_rank];
  if (!std::exchange(client.in_barrier, false)) return "";
  ++client.barriers_skipped;
  return kBarrierOut;
}

std::string ProcessMapping(const std::vector<uint32_t>& node_sizes) {
  std::string mapping = "(vector";
  for (size_t first = 0, end = 0; first < node_sizes.size(); first = end) {
    while (end < node_sizes.size() && node_sizes[end] == node_sizes[first]) {
      ++end;
    }
    absl::StrAppendFormat(&mapping, ",(%d,%d,%d)", first, end - first,
                          node_sizes[first]);
  }
  mapping += ")";
  return mapping.size() < kMaxValueBytes ? mapping : "";
}

}  // namespace muster
