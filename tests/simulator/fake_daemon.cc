#include "tests/simulator/fake_daemon.h"

#include "tests/simulator/world.h"

namespace muster::simulator {
namespace {

// As StateFile::Apply.
void Apply(const Change& change, FakeDaemon::Disk& disk) {
  auto& records = disk[change.job];
  const std::pair key(change.record.kind, change.record.name);
  switch (change.kind) {
    case Change::Kind::kWrite:
      records[key] = change.record;
      break;
    case Change::Kind::kErase:
      records.erase(key);
      break;
    case Change::Kind::kEndGeneration:
      std::erase_if(records,
                    [](const auto& entry) { return !entry.second.lasting; });
      break;
    case Change::Kind::kEndJob:
      std::erase_if(records, [](const auto& entry) {
        return entry.second.kind != Record::Kind::kJob;
      });
      break;
    case Change::Kind::kForgetJob:
      records.clear();
  }
  if (records.empty()) disk.erase(change.job);
}

}  // namespace

FakeDaemon::FakeDaemon(World& world, int machine)
    : FakeProcess(world, machine),
      master_({.host = name(), .key_quota = 1 << 20}, *this) {
  OpenPort(kEndpointPort);
  for (const auto& [id, saved] : world.disk) {
    std::vector<Record> records;
    for (const auto& [key, record] : saved) records.push_back(record);
    world.checker.Require(master_.Restore(id, records, Now()),
                          "a standing master cannot read its own state");
  }
  TickAt(Now());
}

absl::Time FakeDaemon::Tick(absl::Time now) {
  master_.Tick(now);
  if (!saving_ && !unsaved_.empty()) BeginSaving();
  return master_.next_tick();
}

// A crash may come before the batch is on the disk, or before that is known.
void FakeDaemon::BeginSaving() {
  saving_ = true;
  Schedule& schedule = world().schedule;
  const auto write = [this, batch = std::exchange(unsaved_, {})] {
    if (!alive()) return;
    for (const Change& change : batch) Apply(change, world().disk);
    world().schedule.After(kMillisecond, [this, size = batch.size()] {
      Deliver([this, size](absl::Time) {
        saving_ = false;
        master_.OnSaved(size);
      });
    });
  };
  schedule.After(schedule.Between(1, 20 * kMillisecond), write);
}

uint64_t FakeDaemon::NewId() { return world().schedule.Bits() | 1; }

void FakeDaemon::Say(const std::string& line) {
  world().schedule.Trace(name(), [&] { return "says: " + line; });
}

}  // namespace muster::simulator
