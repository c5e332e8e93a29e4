#ifndef LAUNCHER_CORE_DIAGNOSIS_DIAGNOSIS_TEXT_H_
#define LAUNCHER_CORE_DIAGNOSIS_DIAGNOSIS_TEXT_H_

#include <string>

#include "proto/verdict.pb.h"

namespace muster {

// "ranks 0-1,3 have waited 60 s in all-reduce 812 for rank 2 on gpu7"
std::string DiagnosisText(const proto::Diagnosis& diagnosis);

// "rank 2 on gpu7 is slow: the others wait for 65% of each step"
std::string SlowText(const proto::SlowRanks& slow);

}  // namespace muster

#endif  // LAUNCHER_CORE_DIAGNOSIS_DIAGNOSIS_TEXT_H_
