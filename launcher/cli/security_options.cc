#include "launcher/cli/security_options.h"

#include "common/status_macros.h"
#include "launcher/net/sockets.h"
#include "launcher/security/token.h"

namespace muster {

absl::StatusOr<std::optional<Identity>> ReadIdentity(const Settings& flags,
                                                     Environment& environment) {
  const Setting* file = flags.Find("token-file");
  if (file != nullptr && file->value.empty()) return file->Invalid("a file");
  ASSIGN_OR_RETURN(const std::string token,
                   TakeToken(flags.Text("token-file", ""), environment));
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
  ASSIGN_OR_RETURN(options.identity, ReadIdentity(flags, options.environment));
  hello.set_guards_store(options.identity && !flags.Has("open-store"));
  options.warns_of_no_secret = !options.identity && !flags.Has("insecure") &&
                               hello.rules().max_nodes() > 1;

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
