#include "launcher/commands/pipeline/record.h"

#include <openssl/sha.h>

#include <array>
#include <cstdint>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "launcher/commands/pipeline/json_text.h"

namespace muster::pipeline {
namespace {

// Each part is prefixed with its length, so that different lists hash different
// bytes.
std::string Digest(const std::vector<std::string>& parts) {
  std::string text;
  for (const std::string& part : parts) {
    absl::StrAppend(&text, part.size(), ":", part);
  }
  std::array<unsigned char, SHA256_DIGEST_LENGTH> sum{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         sum.data());
  return absl::BytesToHexString(
      {reinterpret_cast<const char*>(sum.data()), sum.size()});
}

std::string Checksum(const Record& record) {
  return Digest({record.step, record.run, record.finished, record.definition,
                 record.inputs, record.result});
}

}  // namespace

std::string RecordText(const Record& record) {
  std::string text = absl::StrCat("{\n  \"format_version\": ", kStateFormat);
  const auto add = [&](const char* key, const std::string& json) {
    absl::StrAppend(&text, ",\n  \"", key, "\": ", json);
  };
  add("step", JsonString(record.step));
  add("run", JsonString(record.run));
  add("finished", JsonString(record.finished));
  add("definition", JsonString(record.definition));
  add("inputs", JsonString(record.inputs));
  add("checksum", JsonString(Checksum(record)));
  if (!record.result.empty()) add("result", record.result);
  return text + "\n}\n";
}

absl::StatusOr<Record> ParseRecord(absl::string_view text) {
  const absl::StatusOr<std::string> json =
      CompactJson(text, kMaxResultDepth + 1);
  if (!json.ok()) {
    return absl::DataLossError(
        absl::StrCat("is damaged: it ", json.status().message()));
  }
  std::map<std::string, absl::string_view> fields;
  ForEachJsonMember(*json,
                    [&](const std::string& key, absl::string_view value) {
                      fields[key] = value;
                    });
  int64_t format = 0;
  if (!absl::SimpleAtoi(fields["format_version"], &format) || format < 1) {
    return absl::DataLossError("is damaged: it has no format_version");
  }
  if (format > kStateFormat) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "has format %d, from a newer muster than this, which reads up to %d",
        format, kStateFormat));
  }
  Record record{.step = JsonAsText(fields["step"]),
                .run = JsonAsText(fields["run"]),
                .finished = JsonAsText(fields["finished"]),
                .definition = JsonAsText(fields["definition"]),
                .inputs = JsonAsText(fields["inputs"]),
                .result = std::string(fields["result"])};
  if (JsonAsText(fields["checksum"]) == Checksum(record)) return record;
  return absl::DataLossError("is damaged: its checksum does not fit");
}

// A key that a step leaves out adds nothing, so new keys change no old digest.
std::string DefinitionDigest(const Step& step) {
  std::vector<std::string> parts;
  if (step.is_module) parts.emplace_back("module");
  for (const std::string& word : step.run) {
    parts.insert(parts.end(), {"run", word});
  }
  for (const auto& [name, value] : step.env) {
    parts.insert(parts.end(), {"env", name, value});
  }
  for (const auto& [name, input] : step.inputs) {
    parts.insert(parts.end(), {"input", name, input.step});
    for (const std::string& part : input.path) {
      parts.insert(parts.end(), {"part", part});
    }
  }
  for (const auto& [name, line] : step.depends) {
    parts.insert(parts.end(), {"depends", name});
  }
  for (const auto& [name, value] : step.written) {
    parts.insert(parts.end(), {"flag", name, value});
  }
  if (step.nodes) {
    parts.insert(parts.end(), {"nnodes", absl::StrCat(*step.nodes)});
  }
  return Digest(parts);
}

absl::StatusOr<Assignment> AssignmentFor(const Step& step,
                                         const Records& done) {
  Assignment assignment{.definition = DefinitionDigest(step)};
  std::vector<std::string> parts;
  for (const auto& [name, input] : step.inputs) {
    const absl::StatusOr<std::string> value =
        FindInput(input, done.at(input.step).result);
    if (!value.ok()) {
      return absl::NotFoundError(absl::StrFormat("its input %s is %s, but %s",
                                                 name, PathText(input),
                                                 value.status().message()));
    }
    assignment.values[name] = *value;
    parts.insert(parts.end(), {"value", name, Digest({*value})});
  }
  for (const auto& [name, line] : step.depends) {
    parts.insert(parts.end(), {"after", name, done.at(name).run});
  }
  assignment.inputs = Digest(parts);
  return assignment;
}

std::string WhyStale(const Record& record, const Assignment& assignment) {
  if (record.definition != assignment.definition) {
    return "its definition has changed";
  }
  return record.inputs == assignment.inputs
             ? ""
             : "an input has changed, or a step in its `depends` ran again";
}

}  // namespace muster::pipeline
