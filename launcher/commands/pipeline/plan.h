#ifndef LAUNCHER_COMMANDS_PIPELINE_PLAN_H_
#define LAUNCHER_COMMANDS_PIPELINE_PLAN_H_

#include <set>
#include <string>
#include <vector>

#include "launcher/commands/pipeline/record.h"
#include "launcher/commands/pipeline/step.h"

namespace muster::pipeline {

// For --dry-run. Says of each step in `saved` whether it would run again. Pure.
std::string PlanText(const std::vector<Step>& steps, const Records& saved,
                     const std::set<std::string>& rerun);

}  // namespace muster::pipeline

#endif  // LAUNCHER_COMMANDS_PIPELINE_PLAN_H_
