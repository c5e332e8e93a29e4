#include "launcher/runtime/setup/security_options.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/runtime/security/own_token.h"
#include "launcher/runtime/security/token.h"

namespace muster {
namespace {

absl::StatusOr<bool> InsecureByVariable(const Environment& environment) {
  const Setting variable{kInsecureVariable,
                         Lookup(environment, kInsecureVariable).value_or("0")};
  bool on = false;
  if (absl::SimpleAtob(variable.value, &on)) return on;
  return variable.Invalid("1 or 0");
}

}  // namespace

absl::StatusOr<std::string> ReadSecret(const SecretPlan& plan,
                                       Environment& environment,
                                       WithoutOwnSecret fallback) {
  ASSIGN_OR_RETURN(std::string given, TakeToken(plan.token_file, environment));
  ASSIGN_OR_RETURN(const bool insecure, InsecureByVariable(environment));
  if (!given.empty() || insecure || plan.insecure) return given;
  absl::StatusOr<std::string> own = OwnToken(environment);
  if (own.ok()) return own;
  if (fallback == WithoutOwnSecret::kMakeOne) return NewToken();
  return absl::InvalidArgumentError(
      absl::StrCat(own.status().message(), ".",
                   absl::IsNotFound(own.status()) ? kSecretRemedies : ""));
}

absl::StatusOr<std::optional<Identity>> ReadIdentity(
    const SecretPlan& plan, Environment& environment,
    WithoutOwnSecret fallback) {
  ASSIGN_OR_RETURN(const std::string token,
                   ReadSecret(plan, environment, fallback));
  if (token.empty()) return std::nullopt;
  return Identity::Derive(token);
}

absl::StatusOr<std::string> OwnAddress(const std::string& host,
                                       const Setting& setting) {
  if (host == "0.0.0.0" || host == "::") return "";
  if (auto own = LocalAddressOf(host); own.ok()) return own;
  return setting.Invalid("an address of this machine, or a name for one");
}

absl::Status SetSecurityOptions(const LaunchPlan& plan, NodeOptions& options) {
  proto::Hello& hello = options.agent.hello;
  // Where no master listens, a secret would only cost time.
  SecretPlan secret = plan.secret;
  if (options.agent.endpoint.port() == 0) secret.insecure = true;
  const bool may_run_alone =
      hello.rules().max_nodes() == 1 && options.hosting != Hosting::kNever;
  ASSIGN_OR_RETURN(options.secret,
                   ReadSecret(secret, options.environment,
                              may_run_alone ? WithoutOwnSecret::kMakeOne
                                            : WithoutOwnSecret::kRefuse));
  if (!options.secret.empty()) {
    ASSIGN_OR_RETURN(options.identity, Identity::Derive(options.secret));
  }
  options.secret_is_from_file = !secret.token_file.empty();
  hello.set_guards_store(!plan.open_store);
  if (options.hosting != Hosting::kAlone) {
    for (const std::string& address : RoutableAddresses()) {
      if (hello.interface_addresses_size() == kMaxInterfaceAddresses) break;
      hello.add_interface_addresses(address);
    }
  }

  const Given<std::string>& bind = plan.bind_address;
  if (!bind) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string address, OwnAddress(*bind, bind.origin()));
  options.bind_address = address;
  // Other nodes can reach this one only at the address that it listens on.
  if (!address.empty() && !hello.address_given()) {
    hello.set_address(address);
    hello.set_address_given(true);
  }
  return absl::OkStatus();
}

}  // namespace muster
