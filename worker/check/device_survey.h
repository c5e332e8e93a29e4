#ifndef WORKER_CHECK_DEVICE_SURVEY_H_
#define WORKER_CHECK_DEVICE_SURVEY_H_

#include "worker/check/report.h"

namespace muster::check {

// Tests the arithmetic of all ranks' devices at once, and fills in rank 0's
// devices and device findings. All ranks call this.
void SurveyDevices(Report& report);

}  // namespace muster::check

#endif  // WORKER_CHECK_DEVICE_SURVEY_H_
