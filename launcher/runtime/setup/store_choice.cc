#include "launcher/runtime/setup/store_choice.h"

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "launcher/runtime/frameworks/framework.h"

namespace muster {
namespace {

// A tcp://HOST:PORT outside comments, with a port other than `own_port`.
std::optional<std::string> FindOtherStore(const std::string& text,
                                          uint32_t own_port) {
  constexpr std::string_view kScheme = "tcp://";
  for (size_t at = text.find(kScheme); at != std::string::npos;
       at = text.find(kScheme, at + 1)) {
    std::string url = text.substr(at, text.find_first_of("\"' ?\n", at) - at);
    const size_t mark = text.find_last_of("#\n", at);
    const bool in_comment = mark != std::string::npos && text[mark] == '#';
    uint32_t port = 0;
    if (!in_comment &&
        absl::SimpleAtoi(url.substr(url.rfind(':') + 1), &port) &&
        port != own_port) {
      return url;
    }
  }
  return std::nullopt;
}

// Told that the launcher has a store, PyTorch starts none, even for an
// init_method with a port of its own. Such a job would wait for ever.
bool BringsOwnStore(const std::string& text, NodeOptions& options) {
  const bool is_static = options.rules().static_ranks();
  const std::optional<std::string> url =
      FindOtherStore(text, is_static ? options.agent.endpoint.port() : 0);
  // Only in a static job does this replace a port that the user chose.
  if (url && is_static) {
    options.remarks.push_back(
        absl::StrCat("the script names ", *url,
                     ", so rank 0 serves the store, and MASTER_PORT is a free "
                     "port. --store=agent prevents that."));
  }
  return url.has_value();
}

}  // namespace

absl::Status ChooseStore(const WorkerPlan& plan, const std::string& python,
                         NodeOptions& options) {
  const Framework& framework = FrameworkOf(options.rules());
  if (plan.store) {
    options.serves_store = *plan.store == "agent";
    return options.serves_store && framework.binds_master_port
               ? plan.store.origin().Invalid(
                     absl::StrCat("worker: rank 0 of ", framework.name,
                                  " listens on MASTER_PORT itself"))
               : absl::OkStatus();
  }
  const bool sharing_off =
      !options.rules().static_ranks() &&
      Lookup(options.environment, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE") == "1";
  options.serves_store =
      !framework.binds_master_port && !sharing_off &&
      !BringsOwnStore(absl::StrJoin(plan.command, "\n") + python, options);
  return absl::OkStatus();
}

}  // namespace muster
