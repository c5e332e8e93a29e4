// Puts the probe (the Python files beside this one) where Python workers
// load it.
#ifndef LAUNCHER_RUNTIME_PROBE_PROBE_H_
#define LAUNCHER_RUNTIME_PROBE_PROBE_H_

#include <string>

#include "common/environment.h"

namespace muster {

// Writes it to the node's `scratch` folder, unless it is there, and returns the
// workers' PYTHONPATH. Returns nothing if it is turned off, or cannot be
// written.
Environment InstallProbe(const std::string& scratch,
                         const Environment& inherited);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_PROBE_PROBE_H_
