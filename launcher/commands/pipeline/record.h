// What is kept of a step that has succeeded: on the disk, and between nodes.
// Pure. The text and both digests are part of the state's format.
#ifndef LAUNCHER_COMMANDS_PIPELINE_RECORD_H_
#define LAUNCHER_COMMANDS_PIPELINE_RECORD_H_

#include <cstddef>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "launcher/commands/pipeline/inputs.h"
#include "launcher/commands/pipeline/step.h"

namespace muster::pipeline {

inline constexpr int kStateFormat = 1;
inline constexpr size_t kMaxResultBytes = 16 << 20;
inline constexpr int kMaxResultDepth = 64;
inline constexpr size_t kMaxRecordBytes = kMaxResultBytes + (4 << 10);

struct Record {
  std::string step;
  std::string run;       // tells this success from any other of the step
  std::string finished;  // in UTC, so that a later one sorts later
  std::string definition;
  std::string inputs;
  std::string result;  // compact JSON; empty if rank 0 wrote none
};

using Records = std::map<std::string, Record>;  // by step

std::string RecordText(const Record& record);
// An error's message continues a sentence that begins with the file's name.
absl::StatusOr<Record> ParseRecord(absl::string_view text);

std::string DefinitionDigest(const Step& step);

// What a step would run with.
struct Assignment {
  InputValues values;
  std::string definition;
  // A digest of the values, and of the runs of the steps in its `depends`.
  std::string inputs;
};

// `done` has all that the step needs. Fails if a part of a result is missing.
absl::StatusOr<Assignment> AssignmentFor(const Step& step, const Records& done);

// Why the step must run again in spite of `record`, or empty if it need not.
std::string WhyStale(const Record& record, const Assignment& assignment);

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_RECORD_H_
