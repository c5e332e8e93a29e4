#ifndef LAUNCHER_RUNTIME_HEALTH_HARDWARE_FAULT_H_
#define LAUNCHER_RUNTIME_HEALTH_HARDWARE_FAULT_H_

#include <string>

namespace muster {

struct HardwareFault {
  enum Severity {
    kNote,      // only said in the verdict
    kSuspect,   // a spare takes the node's place, if there is one
    kUnusable,  // the node is kept out in any case
  };

  // "GPU 3 reported Xid 79 (it has fallen off the bus)"
  std::string text;
  Severity severity = kNote;

  bool operator==(const HardwareFault&) const = default;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_HEALTH_HARDWARE_FAULT_H_
