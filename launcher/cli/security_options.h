// From flags to who may connect, and where.
#ifndef LAUNCHER_CLI_SECURITY_OPTIONS_H_
#define LAUNCHER_CLI_SECURITY_OPTIONS_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "launcher/cli/settings.h"
#include "launcher/node/options.h"
#include "launcher/security/identity.h"

namespace muster {

// Takes the secret out of the environment, as TakeToken does.
absl::StatusOr<std::optional<Identity>> ReadIdentity(const Settings& flags,
                                                     Environment& environment);

// The numeric form of `host`, which `setting` gave; empty for all addresses.
absl::StatusOr<std::string> OwnAddress(const std::string& host,
                                       const Setting& setting);

// Needs the job's size and hosting.
absl::Status ReadSecurityOptions(const Settings& flags, NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_CLI_SECURITY_OPTIONS_H_
