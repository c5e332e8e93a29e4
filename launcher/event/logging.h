// The one place that includes glog, whose macros newer Abseil defines too.
#ifndef LAUNCHER_EVENT_LOGGING_H_
#define LAUNCHER_EVENT_LOGGING_H_

#include <glog/logging.h>  // IWYU pragma: export

#endif  // LAUNCHER_EVENT_LOGGING_H_
