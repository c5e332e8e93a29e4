// Which values a standing master's disk has room for. Pure.
#ifndef LAUNCHER_RUNTIME_DAEMON_DISK_SPACE_H_
#define LAUNCHER_RUNTIME_DAEMON_DISK_SPACE_H_

#include <cstddef>

#include "launcher/core/kv/job_storage.h"
#include "launcher/runtime/daemon/state_file.h"

namespace muster {

// The disk space that saving `change` takes at its peak.
size_t RoomFor(const Change& change);

// Whether `demand` fits beside changes that need `unsaved` bytes of room. A job
// that grows must leave free an eighth of what it holds. So one that writes
// until it is refused leaves room for every smaller job.
bool HasRoom(const StateFile::Space& space, size_t unsaved,
             const JobStorage::Demand& demand);

// Whether changes that need `unsaved` bytes must wait until deleted rows have
// been swept off the disk.
bool NeedsSweepFirst(const StateFile::Space& space, size_t unsaved);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_DAEMON_DISK_SPACE_H_
