#ifndef TESTS_DOUBLE_REPORT_H_
#define TESTS_DOUBLE_REPORT_H_

#include <string>

namespace muster::doubles {

// Each writes one line to stderr and to this process's file in
// DOUBLE_REPORT_DIR, so that a test fails even if the caller drops the error.
void ReportMisuse(const std::string& what);
void ReportLeak(const std::string& what);

// Names the API function that this thread is in, for the reports.
void SetCurrentFunction(const char* name);

// Reports a misuse and returns `result`.
template <typename T>
T Reject(T result, const std::string& what) {
  ReportMisuse(what);
  return result;
}

}  // namespace muster::doubles

#endif  // TESTS_DOUBLE_REPORT_H_
