#include "launcher/commands/run/security_options.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "launcher/runtime/net/sockets.h"
#include "launcher/runtime/security/own_token.h"
#include "launcher/runtime/security/token.h"

namespace muster {
namespace {

absl::StatusOr<bool> IsInsecure(const Settings& flags,
                                const Environment& environment) {
  const Setting variable{kInsecureVariable,
                         Lookup(environment, kInsecureVariable).value_or("")};
  bool on = false;
  if (!variable.value.empty() && !absl::SimpleAtob(variable.value, &on)) {
    return variable.Invalid("1 or 0");
  }
  return on || flags.Has("insecure");
}

}  // namespace

absl::StatusOr<std::string> ReadSecret(const Settings& flags,
                                       Environment& environment,
                                       WithoutOwnSecret fallback) {
  const Setting* file = flags.Find("token-file");
  if (file != nullptr && file->value.empty()) return file->Invalid("a file");
  ASSIGN_OR_RETURN(std::string given,
                   TakeToken(flags.Text("token-file", ""), environment));
  ASSIGN_OR_RETURN(const bool insecure, IsInsecure(flags, environment));
  if (!given.empty() || insecure) return given;
  absl::StatusOr<std::string> own = OwnToken(environment);
  if (own.ok()) return own;
  if (fallback == WithoutOwnSecret::kMakeOne) return NewToken();
  return absl::InvalidArgumentError(
      absl::StrCat(own.status().message(), ".",
                   absl::IsNotFound(own.status()) ? kSecretRemedies : ""));
}

absl::StatusOr<std::optional<Identity>> ReadIdentity(
    const Settings& flags, Environment& environment,
    WithoutOwnSecret fallback) {
  ASSIGN_OR_RETURN(const std::string token,
                   ReadSecret(flags, environment, fallback));
  if (token.empty()) return std::nullopt;
  return Identity::Derive(token);
}

absl::StatusOr<std::string> OwnAddress(const std::string& host,
                                       const Setting& setting) {
  if (host == "0.0.0.0" || host == "::") return "";
  if (auto own = LocalAddressOf(host); own.ok()) return own;
  return setting.Invalid("an address of this machine, or a name for one");
}

absl::Status ReadSecurityOptions(const Settings& flags, NodeOptions& options) {
  proto::Hello& hello = options.agent.hello;
  // Where no master listens, a secret would only cost time.
  Settings given = flags;
  if (options.agent.endpoint.port() == 0) given.Set("insecure", {});
  const bool may_run_alone =
      hello.rules().max_nodes() == 1 && options.hosting != Hosting::kNever;
  ASSIGN_OR_RETURN(options.identity,
                   ReadIdentity(given, options.environment,
                                may_run_alone ? WithoutOwnSecret::kMakeOne
                                              : WithoutOwnSecret::kRefuse));
  hello.set_guards_store(!flags.Has("open-store"));
  if (options.hosting != Hosting::kAlone) {
    for (const std::string& address : RoutableAddresses()) {
      if (hello.interface_addresses_size() == kMaxInterfaceAddresses) break;
      hello.add_interface_addresses(address);
    }
  }

  const Setting* bind = flags.Find("bind");
  if (bind == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string address, OwnAddress(bind->value, *bind));
  options.bind_address = address;
  // Nothing else would reach what listens here.
  if (!address.empty() && !hello.address_given()) {
    hello.set_address(address);
    hello.set_address_given(true);
  }
  return absl::OkStatus();
}

}  // namespace muster
