#include "launcher/runtime/daemon/disk_space.h"

#include <algorithm>

#include "launcher/core/kv/key_table.h"

namespace muster {
namespace {

// The store's keys must leave this much free for the jobs' own state, whose
// writes cannot be refused.
constexpr size_t kLeftForState = StateFile::kSpareBytes / 2;
// This much always fits in the space reserved for SQLite's log.
constexpr size_t kFitsInLog = StateFile::kLogBytes / 4;

// Each byte goes to SQLite's log first, and then to the file, where it may take
// the place of an old one.
size_t RoomFor(size_t bytes, size_t replaced) {
  return 2 * bytes - std::min(bytes, replaced);
}

}  // namespace

size_t RoomFor(const Change& change) {
  if (change.kind != Change::Kind::kWrite) return 0;
  const Record& record = change.record;
  const size_t beside_body = record.kind == Record::Kind::kKey
                                 ? KeyTable::kBytesPerKey
                                 : record.name.size() + record.head.size();
  return RoomFor(beside_body + (record.body ? record.body->size() : 0),
                 record.replaced);
}

bool HasRoom(const StateFile::Space& space, size_t unsaved,
             const JobStorage::Demand& demand) {
  const size_t needed = unsaved + RoomFor(demand.bytes, demand.replaced);
  const size_t free = space.free + space.unswept;
  if (demand.bytes <= demand.replaced) {
    return needed + demand.bytes / 16 <= free + kFitsInLog;
  }
  const size_t held = demand.held + demand.bytes - demand.replaced;
  return needed + held / 8 + kLeftForState <= free + space.spare;
}

bool NeedsSweepFirst(const StateFile::Space& space, size_t unsaved) {
  return space.unswept > 0 && unsaved > space.free + kFitsInLog;
}

}  // namespace muster
