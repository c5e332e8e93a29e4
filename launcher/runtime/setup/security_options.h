// The job's secret, and the addresses on which a node can be reached.
#ifndef LAUNCHER_RUNTIME_SETUP_SECURITY_OPTIONS_H_
#define LAUNCHER_RUNTIME_SETUP_SECURITY_OPTIONS_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "launcher/config/launch_plan.h"
#include "launcher/runtime/node/options.h"
#include "launcher/runtime/security/identity.h"

namespace muster {

// What to do if no secret is given, and the user's own cannot be read or made.
enum class WithoutOwnSecret { kRefuse, kMakeOne };

// The secret that is given, or else the user's own; empty under --insecure.
// Takes it out of the environment, as TakeToken does.
absl::StatusOr<std::string> ReadSecret(const SecretPlan& plan,
                                       Environment& environment,
                                       WithoutOwnSecret fallback);

// The same, made ready for TLS.
absl::StatusOr<std::optional<Identity>> ReadIdentity(
    const SecretPlan& plan, Environment& environment,
    WithoutOwnSecret fallback = WithoutOwnSecret::kRefuse);

// The numeric form of `host`, which `setting` gave; empty for all addresses.
absl::StatusOr<std::string> OwnAddress(const std::string& host,
                                       const Setting& setting);

// Needs the job's size and hosting.
absl::Status SetSecurityOptions(const LaunchPlan& plan, NodeOptions& options);

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_SETUP_SECURITY_OPTIONS_H_
