#ifndef LAUNCHER_RUNTIME_SECURITY_IDENTITY_H_
#define LAUNCHER_RUNTIME_SECURITY_IDENTITY_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace muster {

// The credentials derived from a secret, the same for every holder. A master
// shows the certificate, which is the only one that a node trusts. The node
// then sends the password: client certificates would cost the master a third
// more.
struct Identity {
  // The name in every certificate.
  static constexpr char kName[] = "muster";

  static absl::StatusOr<Identity> Derive(const std::string& token);

  // Compares in constant time.
  bool IsPassword(std::string_view shown) const;

  // These two are in PEM. Only the certificate is public.
  std::string key;
  std::string certificate;
  std::string password;
};

}  // namespace muster

#endif  // LAUNCHER_RUNTIME_SECURITY_IDENTITY_H_
