// The one place that includes glog, whose macros newer Abseil defines too.
#ifndef LAUNCHER_BASE_EVENT_LOGGING_H_
#define LAUNCHER_BASE_EVENT_LOGGING_H_

// glog 0.7 insists on this, which only its CMake files would set.
#define GLOG_USE_GLOG_EXPORT
#include <glog/logging.h>  // IWYU pragma: export

#endif  // LAUNCHER_BASE_EVENT_LOGGING_H_
