#ifndef LAUNCHER_RUNTIME_NODE_LINK_TESTER_H_
#define LAUNCHER_RUNTIME_NODE_LINK_TESTER_H_

#include <cstdint>
#include <functional>

#include "launcher/base/event/loop.h"
#include "proto/control.pb.h"

namespace muster {

// Measures the links to the test's peers, all at once and off the loop. Calls
// back on the loop.
void MeasureLinksInBackground(
    Loop& loop, const proto::LinkTest& test,
    const std::function<void(const proto::LinkResults&)>& done);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_NODE_LINK_TESTER_H_
