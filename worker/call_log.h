#ifndef WORKER_CALL_LOG_H_
#define WORKER_CALL_LOG_H_

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "worker/core/deadline.h"
#include "worker/core/group_members.h"

namespace muster::worker {

// Which of this rank's calls are under way, and how many it has begun in each
// group. Thread-safe. Must outlive its entries.
class CallLog {
 public:
  // Members agree on the order of a group's calls only within each of these.
  enum class Order { kHost, kGpu, kMeeting };

  struct Collective {
    const char* function = nullptr;  // "muster_all_reduce"
    bool on_gpu = false;
    // Only where all members must pass the same.
    const char* type = nullptr;
    uint64_t elements = 0;
  };

  struct Transfer {
    bool sends = false;
    int peer = 0;  // its rank in the job
  };

  class Entry;

  struct Summary {
    struct Group {
      std::string name;
      std::vector<uint32_t> ranks;  // as RankSet::Encode gives them
      uint64_t begun = 0;
      Clock::time_point changed;  // when `begun` did
    };
    struct Call {
      std::string group;
      uint64_t number = 0;
      Collective collective;
    };
    struct Pace {
      uint64_t steps = 0;  // collectives that have ended
      // The sum, over those, of the share of the time since the end of the one
      // before that was spent in the collective.
      double waited = 0;
    };

    Clock::time_point changed;  // when any call began or ended
    // Those with a call so far, but of the freed ones only the latest.
    std::vector<Group> groups;
    std::vector<Call> calls;  // the oldest 32
    // Unset unless the rank waits for transfers with one peer only.
    std::optional<Transfer> awaited;
    // Unset after a collective on the GPU, whose time includes that of the
    // kernels before it.
    std::optional<Pace> pace;
  };

  // `members` must expire when the group is freed.
  std::shared_ptr<Entry> Begin(
      const std::shared_ptr<const GroupMembers>& members, Order order,
      const Collective& collective);
  // `pair` has the source first.
  std::shared_ptr<Entry> BeginTransfer(const GroupMembers& pair);

  Summary Summarize() const;

 private:
  struct Counter {
    Summary::Group group;
    std::weak_ptr<const GroupMembers> members;
    int under_way = 0;
  };

  struct Record {
    Clock::time_point began;
    Counter* counter = nullptr;  // null for a transfer
    uint64_t number = 0;         // 0 once it is withdrawn
    Collective collective;
    Transfer transfer;
    Clock::time_point awaited_until;
  };

  std::shared_ptr<Entry> Add(const Record& record);
  void End(std::list<Record>::iterator record);
  void ForgetFreedGroups();

  mutable std::mutex mutex_;
  std::map<std::pair<uint64_t, Order>, Counter> counters_;
  size_t forget_at_ = 0;       // a size of `counters_`
  std::list<Record> records_;  // the oldest first
  Clock::time_point changed_ = Clock::now();
  Clock::time_point last_end_ = changed_;  // of a collective
  Summary::Pace pace_;
  bool used_gpu_ = false;
};

// A call that is under way, until this is destroyed.
class CallLog::Entry {
 public:
  Entry(CallLog& log, std::list<Record>::iterator record)
      : log_(log), record_(record) {}
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;
  ~Entry() { log_.End(record_); }

  // The rank waits for this transfer, at most until then.
  void NoteWait(Clock::time_point until);
  // This collective turns out not to count, and its number is free again.
  void Withdraw();

 private:
  CallLog& log_;
  const std::list<Record>::iterator record_;
};

}  // namespace muster::worker

#endif  // WORKER_CALL_LOG_H_
