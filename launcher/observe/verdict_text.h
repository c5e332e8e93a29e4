#ifndef LAUNCHER_OBSERVE_VERDICT_TEXT_H_
#define LAUNCHER_OBSERVE_VERDICT_TEXT_H_

#include <string>

#include "proto/verdict.pb.h"

namespace muster {

// What every node prints. Depends on nothing but the verdict.
std::string VerdictText(const proto::Verdict& verdict);

}  // namespace muster

#endif  // LAUNCHER_OBSERVE_VERDICT_TEXT_H_
