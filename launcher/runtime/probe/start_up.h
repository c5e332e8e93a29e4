// Tells from outside whether a worker that has printed nothing is getting on
// with its start.
#ifndef LAUNCHER_RUNTIME_PROBE_START_UP_H_
#define LAUNCHER_RUNTIME_PROBE_START_UP_H_

#include <sys/types.h>

#include <string>

#include "launcher/core/agent/actions.h"

namespace muster {

// Has the probe in that `scratch` folder mark each process's imports.
void WatchImports(const std::string& scratch);

// Of `pid` and its descendants. Work counts only during an import, since a loop
// that gets nowhere works too. A template is known to be in one.
StartUpProgress ReadStartUpProgress(pid_t pid, bool is_importing,
                                    const std::string& scratch);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_PROBE_START_UP_H_
