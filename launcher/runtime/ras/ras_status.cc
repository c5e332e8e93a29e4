#include "launcher/runtime/ras/ras_status.h"

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"

namespace muster {
namespace {

using Json = nlohmann::json;
using IsOurs = absl::FunctionRef<bool(const std::string&, pid_t)>;

struct Kind {
  const char* in_nccl;
  const char* name;
};
constexpr Kind kKinds[] = {{"AllReduce", "all_reduce"},
                           {"AllGather", "all_gather"},
                           {"ReduceScatter", "reduce_scatter"},
                           {"Broadcast", "broadcast"},
                           {"Reduce", "reduce"}};

constexpr size_t kDeepestNesting = 16;
constexpr size_t kLongestHash = 64;

struct Counts {
  uint64_t sum = 0;  // also of kinds that we do not know
  std::array<uint64_t, std::size(kKinds)> by_kind = {};
};

struct Rank {
  std::string host;
  pid_t pid = 0;
  std::optional<Counts> counts;
};

struct Communicator {
  std::string hash;
  std::string secondary_hash;
  uint32_t size = 0;
  std::optional<Counts> lowest;
  std::map<pid_t, Counts> ours;
};

std::string KindAhead(const Counts& own, const Counts& lowest) {
  if (own.sum == lowest.sum) return "";
  const char* name = "collective";
  uint64_t lead = 0;
  for (size_t i = 0; i < own.by_kind.size(); ++i) {
    if (own.by_kind[i] <= lowest.by_kind[i] + lead) continue;
    lead = own.by_kind[i] - lowest.by_kind[i];
    name = kKinds[i].name;
  }
  return name;
}

bool IsHash(const std::string& text) {
  return text.size() <= kLongestHash && std::ranges::all_of(text, [](char c) {
           return absl::ascii_isxdigit(c) || c == 'x' || c == ':';
         });
}

// Each method returns whether to go on.
class StatusReader : public nlohmann::json_sax<Json> {
 public:
  explicit StatusReader(IsOurs is_ours) : is_ours_(is_ours) {}

  std::map<pid_t, std::vector<RasGroup>> Take() { return std::move(groups_); }

  bool start_object(size_t) override {
    Place place = kElsewhere;
    if (places_.empty()) place = kTop;
    if (In(kCommunicators)) place = kCommunicator;
    if (In(kRanks)) place = kRank;
    if (At(kRank, "collective_counts")) {
      place = kCounts;
      rank_.counts = Counts();
    }
    return Enter(place);
  }

  bool start_array(size_t) override {
    if (At(kTop, "communicators")) return Enter(kCommunicators);
    return Enter(At(kCommunicator, "ranks") ? kRanks : kElsewhere);
  }

  bool end_object() override {
    if (In(kRank)) EndRank(std::exchange(rank_, {}));
    if (In(kCommunicator)) EndCommunicator(std::exchange(communicator_, {}));
    return end_array();
  }

  bool end_array() override {
    places_.pop_back();
    return true;
  }

  bool key(std::string& text) override {
    key_ = text;
    return true;
  }

  bool string(std::string& text) override {
    if (At(kRank, "host")) rank_.host = text;
    if (At(kCommunicator, "hash")) communicator_.hash = text;
    if (At(kCommunicator, "secondary_hash"))
      communicator_.secondary_hash = text;
    return !In(kCounts);
  }

  bool number_unsigned(uint64_t number) override {
    if (In(kCounts)) return Count(number, *rank_.counts);
    if (number > std::numeric_limits<int32_t>::max()) return true;
    if (At(kRank, "pid")) rank_.pid = static_cast<pid_t>(number);
    if (At(kCommunicator, "size")) communicator_.size = number;
    return true;
  }

  bool number_integer(int64_t) override { return !In(kCounts); }
  bool number_float(double, const std::string&) override {
    return !In(kCounts);
  }
  bool boolean(bool) override { return true; }
  bool null() override { return true; }
  bool binary(Json::binary_t&) override { return false; }
  bool parse_error(size_t, const std::string&,
                   const Json::exception&) override {
    return false;
  }

 private:
  enum Place {
    kTop,
    kCommunicators,
    kCommunicator,
    kRanks,
    kRank,
    kCounts,
    kElsewhere
  };

  bool In(Place place) const {
    return !places_.empty() && places_.back() == place;
  }
  bool At(Place place, const char* name) const {
    return In(place) && key_ == name;
  }

  bool Enter(Place place) {
    places_.push_back(place);
    return places_.size() <= kDeepestNesting;
  }

  bool Count(uint64_t number, Counts& counts) const {
    // No real count comes near this, and below it no sum overflows.
    constexpr uint64_t kMost = uint64_t{1} << 62;
    if (number > kMost - counts.sum) return false;
    counts.sum += number;
    for (size_t i = 0; i < counts.by_kind.size(); ++i) {
      if (key_ == kKinds[i].in_nccl) counts.by_kind[i] = number;
    }
    return true;
  }

  void EndRank(const Rank& rank) {
    if (!rank.counts) return;
    const Counts& counts = *rank.counts;
    std::optional<Counts>& lowest = communicator_.lowest;
    if (!lowest || counts.sum < lowest->sum) lowest = counts;
    if (!is_ours_(rank.host, rank.pid)) return;
    Counts& own =
        communicator_.ours.try_emplace(rank.pid, counts).first->second;
    if (counts.sum < own.sum) own = counts;
  }

  void EndCommunicator(const Communicator& read) {
    std::string name = read.hash;
    if (!read.secondary_hash.empty()) name += ":" + read.secondary_hash;
    if (read.hash.empty() || !IsHash(name) || read.size == 0) return;
    for (const auto& [pid, counts] : read.ours) {
      groups_[pid].push_back({.name = name,
                              .size = read.size,
                              .begun = counts.sum,
                              .reached_by_all = read.lowest->sum,
                              .operation = KindAhead(counts, *read.lowest)});
    }
  }

  const IsOurs is_ours_;
  std::vector<Place> places_;  // the open objects and arrays
  std::string key_;
  Rank rank_;
  Communicator communicator_;
  std::map<pid_t, std::vector<RasGroup>> groups_;
};

}  // namespace

std::map<pid_t, std::vector<RasGroup>> ReadRasStatus(std::istream& json,
                                                     IsOurs is_ours) {
  StatusReader reader(is_ours);
  // Not strict, so that it does not wait for the end of the stream.
  if (!Json::sax_parse(json, &reader, Json::input_format_t::json,
                       /*strict=*/false))
    return {};
  return reader.Take();
}

}  // namespace muster
