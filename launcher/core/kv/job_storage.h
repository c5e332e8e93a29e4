// Where a standing master writes down what one job needs to outlast a restart.
// What an event writes is saved all or none, before any node hears of it.
#ifndef LAUNCHER_CORE_KV_JOB_STORAGE_H_
#define LAUNCHER_CORE_KV_JOB_STORAGE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "launcher/core/kv/value.h"

namespace muster {

// The kinds, their numbers and their layouts belong to the state file's format.
struct Record {
  enum class Kind : uint8_t {
    // No name. The head is a SavedJob.
    kJob = 1,
    // Named by the digit of its space, its category, a NUL and its name. The
    // head is its version in decimal, and the body its value.
    kKey = 2,
    // An answered call to the store, named "NODE CALL". The head is its
    // StoreToMaster.Call, and the body its StoreToAgent.
    kCall = 3,
    // The latest meeting of a name and group, named "GROUP NAME". The head is
    // its MeetingResult.
    kMeeting = 4,
    // A node whose workers have ended, named by its id. The head is its
    // NodeStatus.
    kEnding = 5,
  };

  Kind kind = Kind::kJob;
  std::string name;
  std::string head;
  std::shared_ptr<const Value> body;  // may be null
  bool lasting = false;               // beyond the generation
  size_t replaced = 0;  // as in JobStorage::Demand; it is not saved
};

// One step of saving a job.
struct Change {
  // kEndJob erases all of a job's records but that of the job itself.
  enum class Kind { kWrite, kErase, kEndGeneration, kEndJob, kForgetJob };

  Kind kind = Kind::kWrite;
  uint64_t job = 0;
  Record record;
};

class JobStorage {
 public:
  // In bytes, as the quota counts them.
  struct Demand {
    size_t bytes = 0;
    size_t replaced = 0;  // by the value that the key has now
    size_t held = 0;      // by all of the job's keys
  };

  virtual ~JobStorage() = default;

  // Writing cannot fail, so ask before writing what a user has sent.
  virtual absl::Status CheckRoom(const Demand& demand) = 0;
  // Replaces the record of that kind and name.
  virtual void Write(Record record) = 0;
  virtual void Erase(Record::Kind kind, std::string name) = 0;
  // Erases the records that are not lasting.
  virtual void EndGeneration() = 0;
};

}  // namespace muster

#endif  // LAUNCHER_CORE_KV_JOB_STORAGE_H_
