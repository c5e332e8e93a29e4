#include "bench/scale_load/scenario.h"

#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "bench/scale_load/generated_node.h"
#include "bench/scale_load/meter.h"
#include "common/rank_set.h"
#include "launcher/base/random_id.h"
#include "launcher/observe/verdict_text.h"
#include "launcher/runtime/process/system_calls.h"

namespace muster::load {
namespace {

using proto::StoreRequest;
using proto::WorkerReply;
using proto::WorkerRequest;

// How many nodes act in one turn of the loop. Their answers arrive between
// turns.
constexpr size_t kNodesPerTurn = 32;
// As in the library.
constexpr size_t kRanksPerId = 256;
// The library sends no padding, only NCCL's magic, an address and a count.
constexpr size_t kIdBytes = 8 + sizeof(sockaddr_in6) + 4;
constexpr size_t kValueBytes = 128;
constexpr int kFailureStatus = 7;

std::string RandomBytes(size_t size) {
  std::string bytes;
  while (bytes.size() < size) absl::StrAppend(&bytes, absl::Hex(RandomId()));
  return bytes.substr(0, size);
}

class Scenario : private GeneratedNode::Observer {
 public:
  Scenario(Loop& loop, const Options& options)
      : loop_(loop),
        options_(options),
        meter_(options.master_pid),
        quiet_timer_(loop, [this] { Count(); }),
        master_exit_(
            static_cast<int>(syscall(SYS_pidfd_open, options.master_pid, 0))) {
    for (uint32_t n = options.first_node; n < options.job_nodes; ++n) {
      nodes_.push_back(std::make_unique<GeneratedNode>(
          loop, options, n, static_cast<Observer&>(*this)));
    }
    std::ranges::shuffle(nodes_, std::mt19937_64(RandomId()));
    phases_ = {&Scenario::Form,         &Scenario::HandOutIds,
               &Scenario::Barrier,      &Scenario::Read,
               &Scenario::NamedBarrier, &Scenario::KeepQuiet,
               &Scenario::Restart,      &Scenario::Finish};
    NextPhase();
  }

 private:
  void Form() {
    Begin("form", nodes_.size());
    OnEachNode([](GeneratedNode& node) { node.Join(); });
  }

  void HandOutIds() {
    CheckPlaces(/*generation=*/1);
    for (size_t i = 0; i < ranks_.size(); i += kRanksPerId) {
      values_.push_back(RandomBytes(kIdBytes));
    }
    Begin("ids", ranks_.size());
    InEachWorker([this](uint32_t rank) {
      WorkerRequest request = Meeting("nccl");
      WorkerRequest::Meet& meet = *request.mutable_meet();
      meet.set_nccl_version(22809);
      meet.set_gpu(absl::StrCat("0000:1", rank % kWorkersPerNode, ":00.0"));
      const size_t position =
          std::ranges::lower_bound(ranks_, static_cast<int>(rank)) -
          ranks_.begin();
      if (position % kRanksPerId == 0) {
        meet.set_value(values_[position / kRanksPerId]);
      }
      return request;
    });
  }

  void Barrier() {
    values_.clear();
    Begin("barrier", ranks_.size());
    InEachWorker([this](uint32_t) { return Meeting("barrier"); });
  }

  void Read() {
    data_ = RandomBytes(kValueBytes);
    Begin("read", ranks_.size());
    InEachWorker([this](uint32_t rank) {
      WorkerRequest request = StoreCall(StoreRequest::GET);
      request.mutable_store()->set_wait(true);
      if (std::cmp_equal(rank, nodes_.front()->start().first_rank())) {
        request = StoreCall(StoreRequest::SET);
        request.mutable_store()->set_size(data_.size());
        request.mutable_store()->set_data(data_);
      }
      return request;
    });
  }

  void NamedBarrier() {
    if (readers_ + 1 != ranks_.size()) Fail("not all ranks read the value");
    Begin("named_barrier", ranks_.size());
    InEachWorker([this](uint32_t) {
      WorkerRequest request = StoreCall(StoreRequest::BARRIER);
      request.mutable_store()->set_ranks(ranks_.size());
      return request;
    });
  }

  void KeepQuiet() {
    if (options_.quiet_time == absl::ZeroDuration()) return NextPhase();
    Begin("quiet", 1);
    quiet_timer_.Start(options_.quiet_time);
  }

  void Restart() {
    GeneratedNode& victim = *nodes_.front();
    culprit_ = victim.start().first_rank() + 3;
    // Each node has a verdict, and then starts.
    Begin("restart", 2 * nodes_.size());
    victim.ExitWorker(3, kFailureStatus);
  }

  void Finish() {
    CheckPlaces(/*generation=*/2);
    culprit_.reset();
    verdict_.clear();
    // Each node has a verdict, and then leaves.
    Begin("finish", 2 * nodes_.size() + (master_stands_ ? 0 : 1));
    OnEachNode([](GeneratedNode& node) { node.FinishWork(); });
    if (master_stands_) return;
    master_watch_.emplace(loop_, master_exit_.get(), [this](FdWatch::Events) {
      master_watch_.reset();
      Count();
    });
  }

  void OnMessage(const proto::MasterMessage& message) override {
    meter_.OnMessage(message);
    if (message.welcome().standing()) master_stands_ = true;
  }
  void OnStarted(GeneratedNode& /*node*/) override { Count(); }
  void OnEnded() override { Count(); }

  void OnReply(const WorkerReply& reply) override {
    if (reply.error_code() != 0) Fail(meter_.phase() + ": " + reply.error());
    if (!std::ranges::equal(reply.values(), values_)) {
      Fail(meter_.phase() + ": a rank got other values than were brought");
    }
    if (reply.store().data() == data_ && !data_.empty()) ++readers_;
    Count();
  }

  void OnVerdict(const proto::Verdict& verdict) override {
    const bool is_due =
        culprit_ ? verdict.exit_status() == kFailureStatus &&
                       verdict.first_failure().rank() == *culprit_
                 : meter_.phase() == "finish" && verdict.exit_status() == 0;
    if (!is_due) Fail(meter_.phase() + ": " + VerdictText(verdict));
    const std::string bytes = verdict.SerializeAsString();
    if (verdict_.empty()) verdict_ = bytes;
    if (bytes != verdict_) Fail("two nodes have different verdicts");
    Count();
  }

  // Ranks are dense if every node has the block that its node rank gives it.
  void CheckPlaces(uint32_t generation) {
    ranks_.clear();
    std::vector<bool> taken(options_.job_nodes);
    for (const auto& node : nodes_) {
      const proto::Start& start = node->start();
      if (start.generation() != generation ||
          start.restarts_used() != generation - 1 ||
          start.world_size() != options_.job_nodes * kWorkersPerNode ||
          start.first_rank() != start.node_rank() * kWorkersPerNode ||
          start.node_rank() >= taken.size() || taken[start.node_rank()]) {
        Fail(absl::StrCat("node rank ", start.node_rank(),
                          " has a wrong place"));
      }
      taken[start.node_rank()] = true;
      for (uint32_t i = 0; i < kWorkersPerNode; ++i) {
        ranks_.push_back(static_cast<int>(start.first_rank() + i));
      }
    }
    std::ranges::sort(ranks_);
    members_ = RankSet::Of(ranks_).Encode();
  }

  WorkerRequest Meeting(const std::string& name) const {
    WorkerRequest request;
    request.mutable_meet()->set_name(name);
    request.mutable_meet()->mutable_members()->Add(members_.begin(),
                                                   members_.end());
    return request;
  }

  static WorkerRequest StoreCall(StoreRequest::Operation operation) {
    WorkerRequest request;
    request.mutable_store()->set_operation(operation);
    request.mutable_store()->set_name("scale");
    return request;
  }

  void OnEachNode(const std::function<void(GeneratedNode&)>& act,
                  size_t first = 0) {
    const size_t end = std::min(first + kNodesPerTurn, nodes_.size());
    for (size_t i = first; i < end; ++i) act(*nodes_[i]);
    if (end == nodes_.size()) return;
    loop_.Post([this, act, end] { OnEachNode(act, end); });
  }

  void InEachWorker(const std::function<WorkerRequest(uint32_t rank)>& call) {
    OnEachNode([call](GeneratedNode& node) {
      for (uint32_t i = 0; i < kWorkersPerNode; ++i) {
        node.Request(i, call(node.start().first_rank() + i));
      }
    });
  }

  void Begin(std::string phase, size_t events) {
    awaited_ = events;
    meter_.Begin(std::move(phase));
  }

  void Count() {
    if (awaited_ == 0) Fail(meter_.phase() + ": more answers than were due");
    if (--awaited_ > 0) return;
    int dials = 0;
    for (const auto& node : nodes_) dials += node->link().dials();
    report_ += meter_.End(dials);
    loop_.Post([this] { NextPhase(); });
  }

  void NextPhase() {
    if (phases_.empty()) Succeed(report_);
    const auto phase = phases_.front();
    phases_.pop_front();
    (this->*phase)();
  }

  Loop& loop_;
  const Options& options_;
  std::vector<std::unique_ptr<GeneratedNode>> nodes_;
  std::deque<void (Scenario::*)()> phases_;
  size_t awaited_ = 0;
  Meter meter_;
  std::string report_;
  Timer quiet_timer_;

  bool master_stands_ = false;
  UniqueFd master_exit_;
  std::optional<FdWatch> master_watch_;

  std::vector<int> ranks_;  // of the generated nodes
  std::vector<uint32_t> members_;
  // What the nodes must be told.
  std::vector<std::string> values_;
  std::string data_;
  size_t readers_ = 0;
  std::optional<uint32_t> culprit_;
  std::string verdict_;
};

}  // namespace

void RunScenario(const Options& options) {
  Loop loop;
  Scenario scenario(loop, options);
  loop.Run();
  Fail("the loop has stopped");
}

}  // namespace muster::load
