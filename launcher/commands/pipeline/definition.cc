#include "launcher/commands/pipeline/definition.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/bootstrap.h"
#include "common/status_macros.h"
#include "launcher/commands/pipeline/inputs.h"
#include "launcher/commands/pipeline/names.h"
#include "launcher/commands/pipeline/step_order.h"
#include "launcher/commands/pipeline/yaml_tree.h"
#include "launcher/config/flag_values.h"
#include "launcher/runtime/frameworks/framework.h"

namespace muster::pipeline {
namespace {

// Reads one step. Every error names it.
class StepReader {
 public:
  absl::StatusOr<Step> Read(const YamlNode& node);

 private:
  absl::Status ReadKey(const YamlNode& node);
  absl::Status ReadRun(const YamlNode& node);
  absl::Status ReadEnv(const YamlNode& node);
  absl::Status ReadInputs(const YamlNode& node);
  absl::Status ReadSetting(const YamlNode& node);

  // A list of texts, or one alone.
  absl::StatusOr<std::vector<YamlNode>> Words(const YamlNode& node) const;
  absl::Status ExpectMap(const YamlNode& node, const char* example) const;
  absl::Status Error(int line, const std::string& message) const {
    return ErrorAtLine(line, absl::StrCat("step ", step_.name, ": ", message));
  }
  absl::Status At(int line, const absl::Status& status) const {
    if (status.ok()) return status;
    const bool closed = absl::EndsWith(status.message(), ".");
    return Error(line, absl::StrCat(status.message(), closed ? "" : "."));
  }

  Step step_;
  InputValues blanks_;  // for checking placeholders
};

absl::StatusOr<Step> StepReader::Read(const YamlNode& node) {
  RETURN_IF_ERROR(CheckName("step", node.key, node.key_line));
  step_ = {.name = node.key, .line = node.key_line};
  if (node.kind != YamlNode::kMap) {
    return Error(step_.line, "it needs keys, such as `run: [train.py]`.");
  }
  const auto inputs = std::ranges::find(node.items, "inputs", &YamlNode::key);
  if (inputs != node.items.end()) RETURN_IF_ERROR(ReadInputs(*inputs));
  for (const YamlNode& item : node.items) RETURN_IF_ERROR(ReadKey(item));
  if (step_.run.empty()) {
    return Error(step_.line, "nothing to run. Add `run: [SCRIPT, ARGUMENT]`.");
  }
  return std::move(step_);
}

absl::Status StepReader::ReadKey(const YamlNode& node) {
  const std::vector<std::string> keys = {
      "run",    "inputs",         "depends",      "env",
      "nnodes", "nproc_per_node", "max_restarts", "framework"};
  if (std::ranges::count(keys, node.key) == 0) {
    return Error(node.key_line,
                 absl::StrFormat("unknown key '%s'. %s", node.key,
                                 Alternatives(node.key, keys)));
  }
  if (node.key == "inputs") return absl::OkStatus();
  if (node.key == "run") return ReadRun(node);
  if (node.key == "env") return ReadEnv(node);
  if (node.key != "depends") return At(node.line, ReadSetting(node));
  ASSIGN_OR_RETURN(const std::vector<YamlNode> names, Words(node));
  for (const YamlNode& name : names) step_.depends[name.text] = name.line;
  return absl::OkStatus();
}

absl::Status StepReader::ReadRun(const YamlNode& node) {
  if (node.text.find_first_of(" \t\n") != std::string::npos) {
    return Error(
        node.line,
        "no shell splits `run`. Write a list, as [train.py, --lr, 1].");
  }
  ASSIGN_OR_RETURN(std::vector<YamlNode> words, Words(node));
  step_.is_module = words.size() > 1 && words[0].text == "-m";
  if (step_.is_module) words.erase(words.begin());
  for (const YamlNode& word : words) {
    // Results come through the master, which must never choose a command.
    if (step_.run.empty() && (word.text.empty() || word.text[0] == '-' ||
                              absl::StrContains(word.text, "${"))) {
      return Error(word.line,
                   absl::StrFormat("`run` begins with '%s', but must name a "
                                   "script, a program or -m and a module.",
                                   word.text));
    }
    RETURN_IF_ERROR(At(word.line, FillArgument(word.text, blanks_).status()));
    step_.run.push_back(word.text);
  }
  return absl::OkStatus();
}

absl::Status StepReader::ReadEnv(const YamlNode& node) {
  RETURN_IF_ERROR(ExpectMap(node, "{NCCL_DEBUG: INFO}"));
  for (const YamlNode& item : node.items) {
    const std::string& name = item.key;
    if (name.empty() || name.find_first_of("= ") != std::string::npos) {
      return Error(item.key_line,
                   absl::StrFormat("'%s' cannot name a variable. "
                                   "Write `NAME: value`.",
                                   name));
    }
    if (name.starts_with("PET_") || name.starts_with("MUSTER_RESULT_") ||
        name.starts_with("MUSTER_INPUTS") || name == "MUSTER_TOKEN") {
      return Error(item.key_line,
                   name + " belongs to the pipeline. Remove it from `env`.");
    }
    if (item.kind != YamlNode::kText) {
      return Error(item.line, name + " must be text. Put it in quotes.");
    }
    RETURN_IF_ERROR(At(item.line, FillVariable(item.text, blanks_).status()));
    step_.env[name] = item.text;
  }
  return absl::OkStatus();
}

absl::Status StepReader::ReadInputs(const YamlNode& node) {
  RETURN_IF_ERROR(ExpectMap(node, "{lr: search.best.0.lr}"));
  for (const YamlNode& item : node.items) {
    RETURN_IF_ERROR(CheckName("input", item.key, item.key_line));
    ASSIGN_OR_RETURN(const std::vector<YamlNode> parts, Words(item));
    absl::StatusOr<Input> input = ParseInputPath(item.text);
    if (item.kind == YamlNode::kList && !parts.empty()) {
      input = Input{.step = parts[0].text};
      for (size_t i = 1; i < parts.size(); ++i) {
        input->path.push_back(parts[i].text);
      }
    }
    RETURN_IF_ERROR(At(item.line, input.status()));
    input->line = item.line;
    step_.inputs[item.key] = *std::move(input);
    blanks_[item.key] = "\"\"";
  }
  return absl::OkStatus();
}

absl::Status StepReader::ReadSetting(const YamlNode& node) {
  if (node.kind != YamlNode::kText) {
    return absl::InvalidArgumentError(node.key + " needs a single value.");
  }
  const Setting setting{node.key, node.text};
  if (node.key == "nnodes") {
    ASSIGN_OR_RETURN(step_.nodes, setting.Int(1, kMaxWorldSize));
    step_.nodes_line = node.line;
    return absl::OkStatus();
  }
  step_.written[absl::StrReplaceAll(node.key, {{"_", "-"}})] = node.text;
  if (node.key == "max_restarts") {
    ASSIGN_OR_RETURN(step_.max_restarts, setting.Int(0, kAny));
  } else if (node.key == "framework") {
    ASSIGN_OR_RETURN(const std::string name, setting.OneOf(FrameworkNames()));
    step_.framework = {name, setting};
  } else {
    ASSIGN_OR_RETURN(const WorkerCount count, ParseWorkerCount(setting));
    step_.workers = {count, setting};
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<YamlNode>> StepReader::Words(
    const YamlNode& node) const {
  if (node.kind == YamlNode::kText) return std::vector{node};
  if (node.kind == YamlNode::kMap) {
    return Error(node.line, node.key + " must be text or a list, not a map.");
  }
  for (const YamlNode& item : node.items) {
    if (item.kind == YamlNode::kText) continue;
    return Error(item.line,
                 absl::StrCat("an item of ", node.key,
                              " is empty, null, a list or a map. If it is "
                              "meant as text, put it in quotes."));
  }
  return node.items;
}

absl::Status StepReader::ExpectMap(const YamlNode& node,
                                   const char* example) const {
  if (node.kind == YamlNode::kMap || node.kind == YamlNode::kNull) {
    return absl::OkStatus();
  }
  return Error(node.line,
               absl::StrCat(node.key, " must be a map, as ", example, "."));
}

absl::StatusOr<std::vector<Step>> ReadSteps(absl::string_view bytes) {
  ASSIGN_OR_RETURN(const YamlNode root, ParseYaml(bytes));
  const YamlNode* listed = &root;
  for (const YamlNode& item : root.items) {
    if (item.key == "steps") {
      listed = &item;
    } else if (root.kind == YamlNode::kMap && !item.key.starts_with("x-")) {
      return ErrorAtLine(
          item.key_line,
          absl::StrFormat("unknown key '%s'. Steps go indented below `steps:`, "
                          "and keys of your own begin with x-.",
                          item.key));
    }
  }
  if (listed == &root || listed->kind != YamlNode::kMap ||
      listed->items.empty()) {
    return ErrorAtLine(listed->line,
                       "the file needs `steps:`, and below it a map such as "
                       "`train: {run: [train.py]}`.");
  }
  if (listed->items.size() > kMaxSteps) {
    return ErrorAtLine(listed->items[kMaxSteps].key_line,
                       absl::StrCat("there are over ", kMaxSteps, " steps."));
  }
  std::vector<Step> steps;
  for (const YamlNode& node : listed->items) {
    ASSIGN_OR_RETURN(steps.emplace_back(), StepReader().Read(node));
  }
  return InRunningOrder(std::move(steps));
}

}  // namespace

absl::StatusOr<std::vector<Step>> ParsePipeline(absl::string_view bytes,
                                                const std::string& file) {
  absl::StatusOr<std::vector<Step>> steps = ReadSteps(bytes);
  if (steps.ok()) return steps;
  return absl::InvalidArgumentError(
      absl::StrCat(file, ":", steps.status().message()));
}

absl::Status CheckNodes(const std::vector<Step>& steps, int nodes,
                        const std::string& file) {
  for (const Step& step : steps) {
    if (step.nodes.value_or(nodes) <= nodes) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("%s:%d: step %s: nnodes is %d, but the pipeline has "
                        "%d. Lower it, or start the pipeline on more nodes.",
                        file, step.nodes_line, step.name, *step.nodes, nodes));
  }
  return absl::OkStatus();
}

}  // namespace muster::pipeline
