#include "tests/double/report.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "tests/double/settings.h"

namespace muster::doubles {
namespace {

thread_local const char* current_function = "in the background";

void Report(const std::string& text) {
  const std::string line = "double: " + text + "\n";
  std::fputs(line.c_str(), stderr);
  const std::string& dir = GetSettings().report_dir;
  if (dir.empty()) return;
  std::ofstream file(absl::StrCat(dir, "/double-", getpid(), ".txt"),
                     std::ios::app);
  if (!(file << line << std::flush)) {
    std::fputs("double: cannot write to DOUBLE_REPORT_DIR\n", stderr);
    std::abort();
  }
}

}  // namespace

void ReportMisuse(const std::string& what) {
  Report(absl::StrCat("misuse: ", current_function, ": ", what));
}

void ReportLeak(const std::string& what) { Report("leak: " + what); }

void SetCurrentFunction(const char* name) { current_function = name; }

}  // namespace muster::doubles
