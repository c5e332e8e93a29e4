#include "launcher/commands/run/framework_choice.h"

#include <string>

#include "common/status_macros.h"
#include "launcher/runtime/frameworks/framework.h"

namespace muster {

absl::Status ChooseFramework(const CommandLine& line,
                             const Invocation& invocation,
                             NodeOptions& options) {
  ASSIGN_OR_RETURN(const std::string name,
                   line.flags.Choice("framework", FrameworkNames()));
  options.workers.may_use_mpi =
      !line.flags.Has("framework") && !invocation.as_torchrun();
  proto::Hello& hello = options.agent.hello;
  hello.mutable_rules()->set_framework(name);
  hello.set_wants_layout(FrameworkOf(hello.rules()).wants_layout);
  return absl::OkStatus();
}

}  // namespace muster
